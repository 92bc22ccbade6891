"""Forecasters (baselines and networks), and their training and storage."""
