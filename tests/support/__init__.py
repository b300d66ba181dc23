"""What tests share: data, real programs and a stand-in engine."""
