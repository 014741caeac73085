"""Sensor models, sensing policies and the convergence bound.

Equation and section numbers refer to the paper "Distributed Edge Learning under Imperfect Data Sensing".
"""
