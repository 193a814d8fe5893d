"""What every runner must do. A subclass provides `runner`, serving `models.model`."""

import numpy as np
import pytest

from tests.runners.models import model, request
from twinrun.runners import Declared, RefusedError


def assert_answers(outputs, inputs):
    expected = model(**inputs)
    assert outputs.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(outputs[name], array, strict=True)


class RunnerSuite:
    @pytest.mark.parametrize("batch", [1, 2, 4])
    def test_answers_at_each_batch_size(self, runner, batch):
        assert_answers(runner.run(request(batch)), request(batch))

    def test_the_caller_owns_the_outputs(self, runner):
        first = runner.run(request(2))
        second = runner.run(request(2, first=5))
        assert_answers(first, request(2))
        second["y"][:] = -1
        assert_answers(runner.run(request(2, first=5)), request(2, first=5))

    def test_takes_inputs_in_any_layout_and_order(self, runner):
        plain = request(3)
        odd = {"ids": plain["ids"].astype(">i8"), "x": np.asfortranarray(plain["x"])}
        odd["x"].flags.writeable = False
        assert_answers(runner.run(odd), plain)

    def test_a_wrong_name_gets_a_suggestion(self, runner):
        inputs = request(1)
        inputs["idz"] = inputs.pop("ids")
        with pytest.raises(RefusedError, match=r"has no input 'idz'\. Did you mean 'ids'"):
            runner.run(inputs)

    def test_a_missing_input_is_named(self, runner):
        with pytest.raises(RefusedError, match="also needs the input 'ids'"):
            runner.run({"x": request(1)["x"]})

    def test_goes_on_after_refusing_a_shape(self, runner):
        with pytest.raises(RefusedError, match=r"\[1, 4\]"):
            runner.run({**request(1), "x": np.zeros((1, 4), np.float32)})
        assert_answers(runner.run(request(1)), request(1))

    def test_closes_twice_and_then_refuses(self, runner):
        runner.close()
        runner.close()
        with pytest.raises(RefusedError, match="is closed"):
            runner.run(request(1))


class DeclaringSuite(RunnerSuite):
    """For runtimes that declare their tensors."""

    def test_declares_names_dtypes_and_shapes(self, runner):
        assert set(runner.signature.inputs) == {
            Declared("x", "float32", (None, 3)),
            Declared("ids", "int64", (None, 1)),
        }
        assert set(runner.signature.outputs) == {
            Declared("y", "float32", (None, 2)),
            Declared("next", "int64", (None, 1)),
        }


class StrictSuite(DeclaringSuite):
    """For runtimes that hold a request to the declared dtypes."""

    def test_never_casts_an_input(self, runner):
        inputs = request(1)
        with pytest.raises(RefusedError, match="x float16"):
            runner.run({**inputs, "x": inputs["x"].astype(np.float16)})
