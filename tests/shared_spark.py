"""One Spark application for many annals commands, since starting one takes longer than a small load.

`spark-submit shared_spark.py serve SOCKET` is that application.
`shared_spark.py SOCKET ...` stands in for spark-submit.
"""

import socket
import sys
import threading
from pathlib import Path


def serve(address):
    sys.path.insert(0, str(Path(__file__).parent.parent / "crates/history/src/engine/spark"))
    sys.dont_write_bytecode = True
    import driver

    spark, turn, in_force = driver.start(), threading.Lock(), {}

    class Guest(driver.Server):
        """Stored tables are views of the whole application, so each command puts its own back before a query."""

        def __init__(self):
            super().__init__(spark.newSession())
            self.stored = {}

        def define(self, name, rows):
            super().define(name, rows)
            if "." in name:
                self.stored[name] = in_force[name] = rows

        def analyze(self, request):
            with turn:
                for name, rows in self.stored.items():
                    if name in request["sql"] and in_force[name] is not rows:
                        self.define(name, rows)
                return super().analyze(request)

    def run(caller):
        with caller:
            driver.serve(Guest(), caller.makefile().readline().strip())

    listener = socket.create_server(address, family=socket.AF_UNIX)
    while True:
        threading.Thread(target=run, args=(listener.accept()[0],), daemon=True).start()


def submit(address, annals):
    with socket.socket(socket.AF_UNIX) as shared:
        shared.connect(address)
        shared.sendall(annals.encode() + b"\n")
        shared.recv(1)


if sys.argv[1] == "serve":
    serve(sys.argv[2])
else:
    submit(sys.argv[1], sys.argv[-1])
