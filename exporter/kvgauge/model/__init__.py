"""One engine as arithmetic, with no history. The signals, the advice and the planner all ask this model."""
