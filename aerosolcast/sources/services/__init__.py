"""Clients of NASA's and NOAA's data services, and the HTTP client that they share."""
