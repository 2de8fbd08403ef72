"""Plates to LLVM vector code. Nothing here knows about samplers."""
