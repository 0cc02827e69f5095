"""A study on tables whose truth is known: are the ranges calibrated, and the means unbiased?"""
