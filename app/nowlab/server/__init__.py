"""The processes of `nowlab serve`: the HTTP server, its child processes and the job worker."""
