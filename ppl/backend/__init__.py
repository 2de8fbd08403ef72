"""Plans, native code and samplers."""
