"""priorflow"""
