"""Grids, sites, calendars, errors and the dataset layout that every stage shares."""
