"""The supervisor against a scripted rank. test_server.py kills real ones."""

import multiprocessing

import pytest

from h3.events import Progress
from h3.serve import tasks
from h3.serve.worker_group import RanksLost
from tests.serve.support import until

pytestmark = pytest.mark.usefixtures("scripted")


@pytest.fixture
def broken_card(tmp_path):
    return tmp_path / "broken"


def run(service, *prompts):
    ids = [service.submit({"prompt": prompt}, None)[0].id for prompt in prompts]
    until(lambda: not service.store.active())
    return [service.store.get(job_id) for job_id in ids]


def test_each_failure_costs_one_job_and_names_its_cause(open_service):
    service, before = open_service(stall_seconds=2), set(multiprocessing.active_children())
    with service.working(pytest.fail):
        jobs = run(service, "freeze", "fine", "die", "exhaust", "refuse", "abort", "fine")
    assert [job.state for job in jobs] == ["failed", "completed", *["failed"] * 4, "completed"]
    assert jobs[0].error == "The workers hung: no progress in the denoise stage for 2 s."
    assert jobs[2].error == "Worker 0 died: it was killed by SIGKILL, which Linux sends when memory runs out."
    assert jobs[3].error.startswith("Out of memory. Try a shorter clip")
    assert jobs[4].error == "Step 1 gave NaN."
    assert jobs[5].error == "Rank 1 has been silent for 120 s."
    assert set(multiprocessing.active_children()) <= before


def test_the_queue_waits_while_the_workers_cannot_restart(open_service, broken_card):
    service = open_service()
    with service.working(pytest.fail):
        until(lambda: service.supervisor.health.ready)
        broken_card.touch()
        run(service, "die")
        waiting = service.submit({"prompt": "fine"}, None)[0]
        until(lambda: service.supervisor.health.problem == "The card has fallen off the bus.")
        assert service.store.get(waiting.id).state == "queued"
        broken_card.unlink()
        until(lambda: service.store.get(waiting.id).state == "completed")


def test_a_first_start_that_fails_is_reported_once(open_service, broken_card):
    broken_card.touch()
    causes = []
    with open_service().working(causes.append):
        until(lambda: causes)
    assert causes == ["The card has fallen off the bus."]


def test_a_shutdown_keeps_the_running_job(open_service):
    service = open_service()
    job = service.submit({"prompt": "freeze"}, None)[0]
    with service.working(pytest.fail):
        until(lambda: service.supervisor.live)
    assert service.store.get(job.id).state == "queued"


def test_a_local_language_model_runs_on_the_ranks(open_service):
    service = open_service(overrides={"expansion": {"model": "a/chat-model"}})
    with service.working(pytest.fail):
        assert service.expand({"prompt": "a kite"}).prompt == "A KITE"


@pytest.mark.parametrize(("step", "limit"), [(5, 120), (400, 4000)])
def test_patience_follows_the_length_of_a_step(monkeypatch, step, limit):
    now = 0
    monkeypatch.setattr(tasks, "monotonic", lambda: now)
    patience = tasks.Patience(600)
    now = step
    patience.hear(Progress("denoise", 1, 50, step))
    now += limit - 1
    patience.check()
    now += 2
    with pytest.raises(RanksLost, match="hung"):
        patience.check()


def test_a_running_take_is_stopped_alone_and_a_cancel_is_undone(open_service, tmp_path):
    def making(take):
        until(lambda: (live := service.supervisor.live) and live.take == take and live.progress)

    service, hold = open_service(), tmp_path / "hold"
    (job,) = service.submit({"prompt": "fine"}, None, takes=4)
    hold.touch()
    with service.working(pytest.fail):
        making(0)
        service.delete(job.id, 0)
        making(1)
        service.cancel(job.id, 1)
        making(2)
        service.cancel(job.id)
        until(lambda: not service.supervisor.live)
        service.requeue(job.id)
        hold.unlink()
        until(lambda: service.store.get(job.id).state == "completed")
        assert [take.number for take in service.store.get(job.id).done] == [2, 3]
        service.requeue(job.id, 1)
        until(lambda: service.store.get(job.id).state == "completed")
    assert [take.seed - job.order.request["seed"] for take in service.store.get(job.id).done] == [1, 2, 3]
    assert sorted(path.name for path in (service.clips.folder / job.id).iterdir()) == ["1.mp4", "2.mp4", "3.mp4"]
