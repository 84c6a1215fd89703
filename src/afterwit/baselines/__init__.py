"""The names that users of OpenAI Baselines know, translated to afterwit's core."""
