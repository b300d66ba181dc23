"""Draws docs/images/ from recordings of real engines. Needs the dev and images extras, Chromium and Prometheus."""
