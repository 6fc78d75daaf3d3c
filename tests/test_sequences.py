"""Weeks of use in seconds: random sequences of commands and faults on one store, against a model of what must hold.

BOVWDIST_SEQUENCES=200 draws that many. Every fourth has its images and its store in S3.
"""

import contextlib
import itertools
import os
import random
import signal
import time
from typing import NamedTuple

import psutil
import pytest
from forked import STALLED_AFTER_SECONDS, Command
from pictures import CLASSES, encoded, texture
from support import SMALL_FLAGS

import bovwdist
from bovwdist.errors import Damage
from bovwdist.storage import files
from bovwdist.store import layout

STEPS = 6
PROBES = [texture(kind, 999) for kind in CLASSES]
REFUSALS = [(500, "InternalError"), (503, "ServiceUnavailable"), (403, "AccessDenied"), (400, "ExpiredToken")]
STRAYS = ["data/photos/0.png", "data/encode/notes.txt", "archives/2019-20190101.tar", "receipts/scan/mine.json"]


class Answers(NamedTuple):
    """What the store should answer with. Each `run` has a C of its own, by which its model is known."""

    c: int
    classes: list
    labels: dict  # by path, of every good image
    sources: list


class World:
    def __init__(self, root, seed, cluster, proxy):
        self.root, self.draw, self.cluster, self.proxy = root, random.Random(seed), cluster, proxy
        self.store, self.exported = f"{root}/store", f"{root}/exported"
        self.numbers = itertools.count(1)
        self.own_files, self.broken = {}, set()  # the user's
        self.answers = self.exported_c = None
        self.finished_runs, self.predictions = {}, {}  # C by run, and predictions by C
        self.seconds = 1  # that a command last took
        self.may_be_damaged = False
        for kind in CLASSES[:2] * 4:
            self.add_image(f"{root}/images", kind)

    # The user's own doings.

    def put(self, url, data):
        files.write(url, data)
        self.own_files[url] = data

    def add_image(self, source, kind):
        number = next(self.numbers)
        self.put(url := f"{source}/{kind}/{number}.png", encoded(texture(kind, number)))
        return url

    def labels_in(self, sources):
        inside = [url for url in self.own_files if any(url.startswith(f"{source}/") for source in sources)]
        return {url: url.split("/")[-2] for url in inside if url not in self.broken}

    def edit_images(self):
        source, labels = f"{self.root}/images", self.labels_in([f"{self.root}/images"])
        edit = self.draw.choice(["add", "add", "relabel", "remove", "cut short"])
        spare = [url for url, label in labels.items() if list(labels.values()).count(label) > 3]
        if edit in ("relabel", "remove") and spare:
            data = self.own_files.pop(url := self.draw.choice(spare))
            files.remove(url)
            if edit == "relabel":
                self.put(f"{source}/{self.draw.choice(CLASSES)}/{next(self.numbers)}.png", data)
        else:
            url = self.add_image(source, self.draw.choice(CLASSES))
            if edit == "cut short":
                self.put(url, self.own_files[url][:200])
                self.broken.add(url)

    # Commands. Each gives its arguments, and what the store answers with if it takes effect.

    def start(self, *arguments):
        return Command(*arguments, env={"AWS_ENDPOINT_URL": self.proxy.url})

    def run(self):
        sources, c = self.answers.sources if self.answers else [f"{self.root}/images"], next(self.numbers)
        labels = self.labels_in(sources)
        arguments = ["run", *sources, "--out", self.store, *SMALL_FLAGS, "--set", f"svm.c={c}", *self.cluster]
        return arguments, Answers(c, sorted(set(labels.values())), labels, sources)

    def update(self, may_add=True):
        added = [f"{self.root}/more{next(self.numbers)}"] if may_add and self.draw.random() < 0.3 else []
        for source, kind in itertools.product(added, CLASSES[:2]):
            self.add_image(source, kind)
        sources = self.answers.sources + added
        arguments = ["update", self.store, *(["--add", *added] if added else []), *self.cluster]
        return arguments, self.answers._replace(labels=self.labels_in(sources), sources=sources)

    def run_or_update(self):
        self.edit_images()
        return self.draw.choice([self.run, self.update])()

    def clean(self):
        return ["clean", self.store, *self.draw.choice([[], ["--keep", 1], ["--keep", 2]])]

    def succeed(self, arguments):
        started = time.monotonic()
        command = self.start(*arguments).wait()
        assert command.status == 0, command
        if arguments[0] in ("run", "update"):
            self.seconds = time.monotonic() - started

    def let_it_work(self):
        time.sleep(self.draw.uniform(0, self.seconds))

    # Steps.

    def step_plain(self):
        arguments, answers = self.run_or_update()
        self.succeed(arguments)
        self.check(answers)

    def step_clean(self):
        self.succeed(self.clean())
        self.check(self.answers)

    def step_export(self):
        run = self.draw.choice(sorted(self.finished_runs))
        command = self.start("export", self.store, "--run", run, "--model", self.exported).wait()
        if command.status == 0:
            self.exported_c = self.finished_runs[run]
        else:
            assert "has no run" in command.output or (self.may_be_damaged and "damaged" in command.output), command
        slip = self.draw.choice([*self.labels_in(self.answers.sources), f"{self.store}/{layout.MARKER}"])
        assert self.start("export", self.store, "--table", slip).wait().status == 2
        self.check(self.answers)

    def step_kill(self):
        arguments, answers = (self.clean(), self.answers) if self.draw.random() < 0.2 else self.run_or_update()
        command = self.start(*arguments)
        self.let_it_work()
        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(command.process.pid).send_signal(self.draw.choice([signal.SIGKILL, signal.SIGTERM]))
        self.check(answers, *[self.answers] * (command.wait().status != 0))
        if self.draw.random() < 0.5:
            self.step_clean()
            self.succeed(arguments)
            self.check(answers)

    def step_pause(self):
        arguments, answers = self.run_or_update()
        command = self.start(*arguments)
        self.let_it_work()
        with contextlib.suppress(psutil.NoSuchProcess):
            (paused := psutil.Process(command.process.pid)).suspend()
            try:
                time.sleep(STALLED_AFTER_SECONDS + 0.1)
                self.succeed(["clean", self.store, "--keep", 1])
                self.check(answers, self.answers)
            finally:
                paused.resume()
        assert command.wait().status == 0, command
        self.check(answers)

    def step_storage_errors(self):
        arguments, answers = self.run_or_update()
        command = self.start(*arguments)
        self.let_it_work()
        with self.unmounted() if files.is_local(self.root) else self.refused() as statuses:
            command.process.join(self.draw.uniform(0, 2 * self.seconds))
        assert command.wait().status in statuses, command
        self.check(answers, *[self.answers] * (command.status != 0))

    @contextlib.contextmanager
    def unmounted(self):
        source = self.draw.choice(self.answers.sources)
        os.rename(source, f"{source}.away")
        os.mkdir(source)
        try:
            yield 0, 1, 2  # a source that is empty from the start may be the call's mistake
        finally:
            os.replace(f"{source}.away", source)

    @contextlib.contextmanager
    def refused(self):
        refusal, part = self.draw.choice(REFUSALS), self.draw.choice(["", "images", "store"])
        with self.proxy.refusing(lambda method, path: part in path and refusal):
            yield (0, 1, 2) if refusal[0] == 403 else (0, 1)

    def step_truncate(self):
        written = [url for url in sorted(files.tree(self.store)) if layout.is_own(url[len(self.store) + 1 :])]
        folder = self.draw.choice(["/data/", "/receipts/", "/runs/", "/runs/", "/current/", "/bovwdist.json", ".json"])
        victim = self.draw.choice([url for url in written if folder in url and not url.endswith("zarr.json")])
        data = files.read(victim)
        files.write(victim, data[: self.draw.randrange(len(data) or 1)])
        self.may_be_damaged = True
        is_whole = self.is_whole()
        assert self.start(*self.clean()).wait().status in (0, 1)
        assert self.is_whole() or not is_whole

        verified = self.start("verify", self.store).wait()
        assert verified.status == 1 or self.is_whole(), verified
        if "/data/" in verified.output or not self.is_whole():  # an array is mended by repeating the run
            arguments, self.answers = self.run()
            self.succeed(arguments)
        self.check(self.answers)

    def is_whole(self):
        """A damaged store may refuse to answer. It may not answer wrongly."""
        try:
            self.check(self.answers)
        except Damage:
            return False
        return True

    def step_two_at_once(self):
        first, answers = self.run_or_update()
        outcomes, other = [answers], self.draw.choice(["run", "update", "clean", "neighbors"])
        if other == "run":
            second, refitted = self.run()
            outcomes = [refitted, answers] if first[0] == "run" else [refitted]
            # An update that ends after the refit builds on that, with any source that it adds.
            outcomes.append(refitted._replace(labels=answers.labels, sources=answers.sources))
        else:
            second = {"update": self.update(may_add=False)[0], "clean": self.clean()}.get(other)
            second = second or ["neighbors", self.store, "--k", 2, *self.cluster]
        commands = [self.start(*first)]
        self.let_it_work()
        commands.append(self.start(*second))
        for command in commands:
            assert command.wait().status == 0 or (command.arguments[0], command.status) == ("clean", 2), command
        self.check(*outcomes)

    # What holds after every step.

    def check(self, *allowed):
        assert dict(zip(self.own_files, files.read_many(list(self.own_files)), strict=True)) == self.own_files
        model = bovwdist.load(self.store)
        hits = model.search(PROBES[0], top=1000, mode="similar")
        labels = {hit["path"]: hit["label"] for hit in hits}
        found = Answers(model.fitted.variant.classifier.c, model.classes, labels, model.catalogue.sources)
        assert found in allowed
        predictions = model.predict(PROBES)
        assert self.predictions.setdefault(found.c, predictions) == predictions
        self.answers, self.finished_runs[model.run] = found, found.c
        if self.exported_c:
            assert bovwdist.load(self.exported).predict(PROBES) == self.predictions[self.exported_c]


@pytest.mark.parametrize("seed", range(int(os.environ.get("BOVWDIST_SEQUENCES", 8))))
def test_nothing_is_lost_and_the_right_model_answers(seed, tmp_path, proxy, behind_proxy):
    world = World(f"s3://bucket/sequence-{seed}" if seed % 4 == 3 else str(tmp_path), seed, behind_proxy, proxy)
    arguments, answers = world.run()
    world.succeed(arguments)
    for name in STRAYS:
        world.put(f"{world.store}/{name}", b"not the store's")
    world.check(answers)
    for step in world.draw.choices([name for name in dir(World) if name.startswith("step_")], k=STEPS):
        print(step)
        getattr(world, step)()
    if not world.may_be_damaged:
        world.succeed(["verify", world.store])
