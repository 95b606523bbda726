// A C program with a Python inside, which runs the script of its arguments.
#include <Python.h>

int main(int count, char **words) {
  PyConfig config;
  PyConfig_InitIsolatedConfig(&config);
  config.write_bytecode = 0;
  PyConfig_SetBytesString(&config, &config.home, PYTHON_HOME);
  PyConfig_SetBytesArgv(&config, count - 1, words + 1);
  Py_InitializeFromConfig(&config);
  int failed = PyRun_SimpleFileEx(fopen(words[1], "r"), words[1], 1);
  return Py_FinalizeEx() || failed;
}
