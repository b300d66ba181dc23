"""Several servers at once: a monitor for each, fed from engines, recordings or Prometheus."""
