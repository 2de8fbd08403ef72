"""One `<library>_adapter` each, with `declare(target, **options) -> Sampler`; no target: the tiny model."""
