import pytest

from ddp_compat.core.arguments import with_parameters


def power(base, exponent=2, modulus=None):
    return pow(base, exponent, modulus)


@with_parameters
def doubling(original, base, exponent=2):
    return original(2 * base, exponent)


@pytest.mark.parametrize("args, kwargs", [((3,), {}), ((3, 2), {}), ((), {"base": 3})])
def test_a_handler_gets_an_argument_however_it_was_passed(args, kwargs):
    assert doubling(power, args, kwargs) == 36


def test_a_call_that_does_not_fit_the_handler_is_the_originals_to_judge():
    assert doubling(power, (3,), {"modulus": 5}) == 4
    with pytest.raises(TypeError, match=r"power\(\) missing") as caught:
        doubling(power, (), {})
    assert caught.value.__context__ is None


def test_a_type_error_from_inside_does_not_repeat_the_call():
    calls = []

    def failing(*args):
        calls.append(args)
        raise TypeError("mine")

    with pytest.raises(TypeError, match="mine"):
        doubling(failing, (3,), {})
    assert calls == [(6, 2)]
