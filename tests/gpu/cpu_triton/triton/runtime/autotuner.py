import os

from triton.runtime.jit import Kernel


class Config(dict):
    all_kwargs = dict.copy


class Autotuner(Kernel):
    """As Triton's, with chance in place of a clock."""

    def __init__(self, fn, configs):
        self.fn, self.configs = fn, configs

    def _bench(self, *args, config, **kwargs):
        for _ in range(1 + os.urandom(1)[0] % 2):
            self.fn.run(*args, **kwargs, **config)
        return list(os.urandom(3))

    def run(self, *args, **kwargs):
        self.best_config = min(self.configs, key=lambda c: self._bench(*args, config=c, **kwargs))
        return self.fn.run(*args, **kwargs, **self.best_config)
