"""Azure ML's inference server on loopback. Its own launcher has no option for the host."""

import sys

from azureml_inference_server_http.server.create_app import create

create().run("127.0.0.1", int(sys.argv[1]))
