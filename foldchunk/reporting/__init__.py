"""This folder makes the HTML report. Python computes all that it says, and the script in page/ only shows it."""
