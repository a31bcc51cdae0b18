import mmuda
