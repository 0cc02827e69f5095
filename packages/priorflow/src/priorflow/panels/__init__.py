"""Forecasts of many series: a state-space model for each, and what they learn from each other."""
