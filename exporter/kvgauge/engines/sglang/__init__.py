"""SGLang from 0.4 on."""
