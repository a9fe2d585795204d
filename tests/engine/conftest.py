import pytest

from tests.engine.stepper import Stepper


@pytest.fixture(params=[True, False], ids=["cpu-file-on", "cpu-file-off"])
def cpu_tuning(request):
    return request.param


@pytest.fixture
def stepper(cpu_tuning):
    """Makes steppers. Every test that uses it runs with the CPU tuning on and off."""
    made = []

    def make(source, **options):
        made.append(Stepper(source, cpu_tuning=cpu_tuning, **options))
        return made[-1]

    yield make
    for one in made:
        one.close()


@pytest.fixture
def batch(stepper, tiny):
    return stepper(tiny)
