from tests.testing.clock import clock as clock
