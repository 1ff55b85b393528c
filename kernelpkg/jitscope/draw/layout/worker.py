"""The child process that runs Graphviz. It is started as a script, so that it need not import jitscope.

Each line of input is a JSON request, and each line of output the base64 of a result.
"""

import base64
import json
import os
import signal
import sys


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever Graphviz prints must stay out of the replies
    import pygraphviz

    for line in sys.stdin.buffer:
        request = json.loads(line)
        alarm = getattr(signal, "alarm", lambda seconds: 0)
        alarm(int(request["seconds"]) + 5)  # so that it ends even if the parent is gone
        graph = pygraphviz.AGraph(string=request["source"])
        result = graph.draw(format=request["format"], prog="dot")
        graph.close()
        alarm(0)
        replies.write(base64.b64encode(result) + b"\n")
        replies.flush()


if __name__ == "__main__":
    main()
