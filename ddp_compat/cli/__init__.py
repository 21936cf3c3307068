"""The command line: options, the runner, the launcher's front end, status and the doctor."""
