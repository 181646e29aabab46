"""One run as people are shown it: masked, laid out in time, and as a page."""
