"""Where scrapes come from: a live engine, saved pages or a recording."""
