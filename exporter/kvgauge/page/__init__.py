"""From the text of a metrics page to samples. Nothing here knows an engine."""
