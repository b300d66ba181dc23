"""TensorRT-LLM, behind trtllm-serve or Triton."""
