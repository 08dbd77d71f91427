"""The network between the daemon and an SSH server, which a test can cut or freeze."""

import asyncio
import contextlib


class Relay:
    """Passes connections from `port` on to `target_port`, on loopback, for as long as its block lasts."""

    def __init__(self, target_port):
        self._target_port, self.port = target_port, 0
        self._is_cut, self._flowing = False, asyncio.Event()
        self._flowing.set()
        self._writers, self._forgotten, self._tasks = set(), set(), set()
        # Cuts the line in the middle of the first answer that has more bytes than this in one go.
        self.cut_after_bytes = None
        self._answer_bytes = 0
        self.connections_tried = 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._tasks)

    def cut(self):
        self._is_cut = True
        self._flowing.set()
        for writer in self._writers:
            writer.transport.abort()

    def freeze(self):
        """Connections stay open, and nothing arrives."""
        self._flowing.clear()

    def forget_connections(self):
        """Nothing more arrives on the connections that are open, as after a change of network. New ones work."""
        self._forgotten |= self._writers

    def mend(self):
        self._is_cut, self.cut_after_bytes = False, None
        self._flowing.set()

    async def _serve(self, reader, writer):
        self.connections_tried += 1
        self._tasks.add(asyncio.current_task())
        writers = [writer]
        with contextlib.suppress(OSError):
            if not self._is_cut:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target_port)
                writers.append(far_writer)
                self._writers.update(writers)
                await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer, is_answer=True))
        self._writers.difference_update(writers)
        for each in writers:
            each.transport.abort()

    async def _copy(self, reader, writer, is_answer=False):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while (data := await reader.read(16384)) and not self._is_cut:
                await self._flowing.wait()
                if writer in self._forgotten:
                    continue
                self._answer_bytes = self._answer_bytes + len(data) if is_answer else 0
                if self.cut_after_bytes and self._answer_bytes > self.cut_after_bytes:
                    self.cut()
                writer.write(data)
                await writer.drain()
