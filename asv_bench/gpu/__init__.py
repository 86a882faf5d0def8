"""The stages of .ci/gpu, which need neither git nor asv, nor tenskern installed."""
