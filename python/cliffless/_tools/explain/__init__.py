"""Estimates layers on a device that one need not own, and says what to change."""
