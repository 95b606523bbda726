"""What `pytest --graphreel` does, in three processes.

The pytest that the user started only runs itself again under the recorder (`relaunching`). That
one runs the tests (`hooks`, `reporting`), and asks a checker for each test's findings (`checker`).
The checker is apart so that no test's mocks, warning filters or frozen clock can reach it.
"""
