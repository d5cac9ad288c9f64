import contextlib
import threading

import pytest
import uvicorn

from chili_meta.web.app import create_app
from chili_meta.web.command import listen
from chili_meta.web.directory import open_directory


@pytest.fixture
def serve(tmp_path):
    """Starts the page's server on loopback, and returns its address."""
    with contextlib.ExitStack() as stack:

        def start(model=None, token=None):
            service = stack.enter_context(open_directory(tmp_path / "page", model))
            app, listener = create_app(service, token), stack.enter_context(listen("127.0.0.1", 0))
            server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return f"http://127.0.0.1:{listener.getsockname()[1]}"

        yield start
