"""vLLM from 0.4 on, also under Ray and NVIDIA NIM."""
