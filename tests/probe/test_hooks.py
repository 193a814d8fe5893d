from tests.probe.probing import probed


def twice(folder, code, *names):
    return [probed(folder, code, *names).words for _ in range(2)]


def test_seed_and_entropy_each_cover_their_own_generators(tmp_path):
    code = """
import random, numpy
print(random.random(), numpy.random.rand())
print(random.Random().random(), numpy.random.default_rng().random())
print(numpy.random.RandomState().rand(), numpy.random.default_rng(7).random())
"""

    def repeated(name):
        return [first == second for first, second in zip(*twice(tmp_path, code, name), strict=True)]

    assert repeated("seed") == [True, True, False, False, False, True]
    assert repeated("entropy") == [False, False, True, True, True, True]


def test_a_forked_child_repeats_without_copying_its_parent(tmp_path):
    code = """
import os, random
for _ in range(2):
    if os.fork() == 0:
        print(random.random(), flush=True)
        os._exit(0)
    os.wait()
print(random.random())
"""
    first, second = twice(tmp_path, code, "seed")
    assert first == second
    assert len(set(first)) == 3


def test_each_process_and_each_generator_has_a_stream_of_its_own(tmp_path):
    code = """
import os, random, subprocess, sys
draw = "print(__import__('random').Random().random(), flush=True)"
exec(draw), exec(draw)
children = [subprocess.Popen([sys.executable, "-c", draw], stdout=-1, text=True) for _ in "ab"]
print(*(child.communicate()[0] for child in children), flush=True)
os.system(f'for twin in a b; do {sys.executable} -c "{draw}"; done')
if os.fork() == 0:
    exec(draw), os._exit(0)
os.wait()
"""
    first, second = twice(tmp_path, code, "entropy")
    assert first == second
    assert len(set(first)) == 7


def test_spawned_workers_have_their_own_streams_from_their_first_line(tmp_path):
    code = """
import multiprocessing, os, random
os.write(1, f"{multiprocessing.current_process().name}={random.Random().random()} ".encode())
if __name__ == "__main__":
    for _ in range(2):
        multiprocessing.get_context("spawn").Process(target=os.getpid).start()
"""
    first, second = twice(tmp_path, code, "entropy", "urandom")
    assert sorted(first) == sorted(second)
    assert len({word.partition("=")[2] for word in first}) == 3


def test_tokens_stay_secret_unless_urandom_is_asked_for(tmp_path):
    code = """
import os, secrets, tempfile, uuid
print(os.urandom(8).hex(), secrets.token_hex(), uuid.uuid4(), tempfile.mktemp())
"""
    first, second = twice(tmp_path, code, "seed", "entropy")
    assert not set(first) & set(second)
    first, second = twice(tmp_path, code, "urandom")
    assert first[:3] == second[:3]


def test_the_line_that_drew_entropy_is_recorded(tmp_path):
    run = probed(tmp_path, "import numpy\nrng = numpy.random.default_rng()", "entropy")
    assert run.receipts[0].sites == {"entropy": [f"{tmp_path}/job.py:2"]}
