"""One module per command, each with `configure(parser)` and `run(options)`, and what they share."""
