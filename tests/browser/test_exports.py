"""Each kind of exported view, opened from disk with the network blocked."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import jitscope as jit
from jitscope.draw.render.text import printable
from jitscope_widgets.frame.panels import action
from support import shared_views as made
from support.lab import button, is_in_sight, node, settle
from support.models import minilm_path
from support.optimizers import by_onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SELECTED = re.compile("js-selected")


@pytest.fixture
def exported(chromium, tmp_path):
    """Exports an object and gives its view. The page may ask for nothing but its file, and raise no error."""
    context, problems = chromium.new_context(offline=True, viewport={"width": 1200, "height": 760}), []

    def open_file(obj):
        address = jit.export(obj, tmp_path / f"{len(context.pages)}.html").as_uri()
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("request", lambda request: request.url.startswith((address, "blob:")) or problems.append(request.url))
        page.goto(address)
        view = page.locator(".jitscope")
        view.wait_for()
        return view

    yield open_file
    alerts = [text for page in context.pages for text in page.get_by_role("alert").all_inner_texts()]
    context.close()
    assert not problems and not alerts


def search(view, query):
    view.press("/")
    view.page.keyboard.type(query)
    view.page.keyboard.press("Enter")
    view.focus()


def inspector(view):
    return view.locator(".js-right")


def test_a_graph_is_panned_zoomed_searched_inspected_and_folded(exported):
    view = exported(made.towers)
    expect(view.page.locator("footer")).to_contain_text("holds no weights")
    expect(button(view, "Save as HTML")).to_have_count(0)
    start = node(view, "exp").bounding_box()
    canvas = view.locator(".js-canvas:visible").bounding_box()
    view.page.mouse.move(canvas["x"] + 10, canvas["y"] + 10)
    view.page.mouse.down()
    view.page.mouse.move(canvas["x"] + 70, canvas["y"] + 10)
    view.page.mouse.up()
    assert node(view, "exp").bounding_box()["x"] == pytest.approx(start["x"] + 60, abs=1)
    view.press("-")
    assert node(view, "exp").bounding_box()["width"] == pytest.approx(start["width"] * 0.8, abs=1)

    node(view, "exp").click()
    expect(inspector(view)).to_contain_text("np.exp(jit.wait(left)")
    view.press("ArrowUp")
    expect(node(view, "multiply")).to_have_class(SELECTED)
    inspector(view).get_by_role("button", name="exp", exact=True).click()
    expect(node(view, "exp")).to_have_class(SELECTED)

    for fork in ("left", "right"):
        view.locator(".header .label", has_text=f"fork {fork}").click()
    expect(view.locator(".folded")).to_have_count(2)
    node(view, "right").click()
    expect(view.locator(".folded")).to_have_attribute("data-node", "left")
    search(view, "^tower/t.nh")
    expect(view.locator(".js-selected")).to_contain_text("tanh")
    expect(view.locator(".folded")).to_have_count(0)


def test_a_file_follows_the_readers_theme(exported):
    view = exported(made.towers)
    for scheme, paper in (("dark", "rgb(17, 17, 17)"), ("light", "rgb(255, 255, 255)")):
        view.page.emulate_media(color_scheme=scheme)
        expect(view).to_have_css("background-color", paper)


def test_a_diff_is_walked_in_each_mode(exported):
    view = exported(made.diff())
    expect(view.locator(".bracket")).to_have_text("fused")
    button(view, "Next change").click()
    expect(inspector(view)).to_contain_text("axis: 0 → 1")
    button(view, "Previous change").click()
    expect(view.get_by_role("toolbar")).to_contain_text("change 3 of 3")
    node(view, "g").click()
    expect(view.get_by_role("option", selected=True)).to_have_text("MatMul, Add → Gemm")

    button(view, "Side by side").click()
    before, after = (view.locator(f"[data-side={side}]") for side in ("before", "after"))
    for pane, there, absent, row in ((before, "m", "g", "axis=0"), (after, "g", "m", "axis=1")):
        expect(node(pane, there)).to_be_visible()
        expect(node(pane, absent)).to_be_hidden()
        expect(node(pane, "t").locator(".row:visible")).to_contain_text(row)
    settle(view)
    start = node(after, "r").bounding_box()["y"]
    before.hover()
    view.page.mouse.wheel(0, 50)
    expect(after.locator(".js-sheet")).not_to_have_class(re.compile("gliding"))
    assert node(before, "r").bounding_box()["y"] == node(after, "r").bounding_box()["y"] == pytest.approx(start - 50)
    node(after, "l").click()
    expect(node(before, "l")).to_have_class(SELECTED)

    button(view, "Text").click()
    expect(view.locator(".js-canvas:visible")).to_have_count(0)
    view.locator(".js-hunk", has_text="Gemm(%x, %w, %b)").click()
    expect(view.get_by_role("toolbar")).to_contain_text("change 2 of 3")
    button(view, "Merged").click()
    assert is_in_sight(view, "g")


def test_a_run_is_stepped_with_summaries_of_its_values(exported):
    debugger = jit.debug(made.towers, made.INPUTS, executor="static")
    debugger.seek(2)
    view = exported(debugger)
    expect(view).to_have_attribute("data-position", "2")
    button(view, "Step").click()
    expect(view).to_have_attribute("data-position", "3")
    button(view, "Back").click()
    view.press("ArrowLeft")
    expect(view).to_have_attribute("data-position", "1")
    node(view, "exp").click()
    expect(inspector(view)).to_contain_text("Not computed at this position")

    debugger.run_to("exp")
    view.get_by_role("slider").fill(str(debugger.position))
    expect(node(view, "exp")).to_have_attribute("data-state", "current")
    expect(inspector(view)).to_contain_text(f"max {debugger.outputs[0].max():.4g}")
    expect(inspector(view).get_by_label("Histogram")).to_be_visible()
    node(view, "negative").click()
    expect(inspector(view)).to_contain_text("min −1")
    button(view, "Continue").click()
    expect(view.get_by_role("status")).to_contain_text("Finished")
    for name in ("Over", "Breakpoints", "Break here", "Edit", "numbers"):
        expect(button(view, name)).to_have_count(0)


def turning(x):
    total = x * 0
    for turn in range(40):
        t = x * turn
        if turn % 7 == 0:
            total += t
        total = total + t.sum()
    return total


def test_an_exported_loop_has_the_live_views_values_at_every_position(exported):
    debugger = jit.debug(jit.script(turning), (np.arange(3.0),))
    view, live = exported(debugger), jit.show(debugger)
    names = [
        part.name for part in live.viewpoint.outline.parts if part.node and part.kind == "op" and not part.children
    ]
    shown = view.evaluate(
        """(view, names) => {
            const slider = view.querySelector("[type=range]"), found = [];
            for (let position = 0; position <= Number(slider.max); position++) {
                slider.value = position;
                slider.dispatchEvent(new Event("input"));
                found.push(names.map(name => {
                    view.querySelector(`[data-node="${name}"]`).dispatchEvent(new MouseEvent("click", {bubbles: true}));
                    return view.querySelector(".js-right").textContent;
                }));
            }
            return found;
        }""",
        names,
    )
    debugger.resume()
    assert len(shown) == debugger.position + 1 > 200 and "t" in names
    for position, texts in enumerate(shown):
        debugger.seek(position)
        for name, text in zip(names, texts, strict=True):
            live.selection = [name]
            title, value, *rest = live._right
            inputs = [row for section in rest if section.get("heading") == "Inputs" for row in section["rows"]]
            spans = [*title["spans"], *value.get("spans", ()), *(span for row in inputs for span in row)]
            wanted = [span["text"] for span in spans if not span["action"]] + [
                line for line, _ in value.get("lines", ())
            ]
            assert [words for words in wanted if words not in text] == [], (position, name, text)


def test_a_history_is_moved_through(exported):
    history = jit.optimize(made.messy).history
    view = exported(history)
    button(view, "Next rewrite").click()
    expect(view.get_by_role("status")).to_contain_text(history.rewrites[0].rule)
    view.get_by_role("slider").fill(str(len(history.rewrites)))
    expect(view.get_by_role("status")).to_contain_text(f"Rewrite {len(history.rewrites)} of")
    node(view, "sqrt").click()
    expect(inspector(view)).to_contain_text("The square root")
    view.get_by_role("option", name="original").click()
    expect(view).to_have_attribute("data-position", "0")
    expect(button(view, "Check results")).to_have_count(0)


def test_a_profile_is_repainted_and_ranked(exported):
    view = exported(jit.profile(made.towers, made.INPUTS))
    button(view, "Memory").click()
    expect(inspector(view)).to_contain_text("Most memory")
    view.press("ArrowRight")
    expect(inspector(view)).to_contain_text("of all ops' time")
    expect(view.locator(".js-selected").first).to_be_visible()
    expect(view.locator(".js-bottom")).to_be_visible()
    expect(button(view, "Save trace")).to_have_count(0)


@pytest.mark.parametrize(
    ("make", "guilty", "evidence"),
    [
        (made.comparison, "s", "values compared"),
        (made.wrong_rewrite, "multiply (before)", "First difference"),
        (made.first_nan, "sqrt", "lies in [-0.5, 0.5]"),
        (made.race, "total", "this order"),
    ],
)
def test_a_finding_opens_at_its_fault(exported, make, guilty, evidence):
    finding = make()
    view = exported(finding)
    expect(view.get_by_role("status")).to_have_text(str(finding))
    expect(inspector(view)).to_contain_text(evidence)
    expect(node(view, guilty)).to_have_attribute("data-state", re.compile("removed|failed"))
    assert is_in_sight(view, guilty)
    expect(button(view, "Debug here")).to_have_count(0)
    node(view, "%x").click()
    expect(inspector(view)).to_contain_text("Used by")


def test_chains_are_walked_by_each_strategy(exported):
    view = exported(jit.chains(made.towers))
    button(view, "single").click()
    expect(view.get_by_role("status")).to_contain_text(f"{len(jit.chains(made.towers, 'single'))} chains")
    button(view, "Next chain").click()
    button(view, "Next chain").click()
    expect(inspector(view)).to_contain_text("Chain 1 1 op")


def test_a_memory_plan_is_walked(exported):
    view = exported(made.memory_plan())
    button(view, "Next block").click()
    expect(inspector(view)).to_contain_text("at offset")


def test_the_registry_is_browsed(exported, monkeypatch):
    monkeypatch.setattr("jitscope_widgets.offline.recorder.EXPORTED_VALUES", 12)
    view = exported(jit.decompositions())
    first = view.get_by_role("option", selected=True).inner_text()
    button(view, "Next op").click()
    expect(view.get_by_role("option", selected=True)).not_to_have_text(first)
    button(view, "Next op").click()
    search(view, first)
    expect(view.get_by_role("option", selected=True)).to_have_text(first)
    expect(inspector(view)).to_contain_text("def ")
    expect(view.page.locator("footer")).to_contain_text("Left out")


@pytest.mark.parametrize(
    "make",
    [
        made.hostile,
        lambda: jit.diff(made.hostile(), made.hostile("sin")),
        lambda: jit.compare(made.hostile(), made.hostile("sin")),
        lambda: jit.debug(made.hostile(), (np.ones(3, np.float32),)),
        lambda: jit.profile(made.hostile(), (np.ones(3, np.float32),)),
        lambda: (
            jit.optimize(made.hostile(), [jit.rule(lambda x: np.tanh(x), lambda x: np.sin(x), made.HOSTILE[0])]).history
        ),
    ],
    ids=["graph", "diff", "finding", "debugger", "profile", "history"],
)
def test_hostile_names_stay_text(exported, make):
    view = exported(make())
    for name in map(printable, made.HOSTILE):
        view.get_by_label("Search").fill(name)
        view.get_by_label("Search").press("Enter")
        drawn = view.locator("[data-node]").evaluate_all("all => all.map(each => each.dataset.node)")
        assert name in drawn or f"{name} (before)" in drawn
        expect(inspector(view)).to_contain_text(name)
    expect(view.page.locator("script")).to_have_count(2)
    expect(view.page.locator("b", has_text="bold")).to_have_count(0)
    assert view.page.evaluate("window.hacked") is None


def test_minilm_against_onnxruntime_is_small_and_opens_to_any_node(exported, tmp_path):
    view = exported(jit.diff(jit.load(minilm_path()), by_onnxruntime(minilm_path(), tmp_path)))
    assert (tmp_path / "0.html").stat().st_size < 2_000_000
    expect(view.page.locator("footer")).not_to_contain_text("Left out")
    expect(node(view, "encoder/layer.3")).to_contain_text("4 fused")
    node(view, "encoder/layer.3").click()
    expect(node(view, "encoder/layer.3/attention")).to_be_visible()
    name = "/encoder/layer.4/attention/self/Softmax"
    search(view, name)
    assert is_in_sight(view, name)
    button(view, "Previous change").click()
    expect(view.get_by_role("toolbar")).to_contain_text("change 25 of 25")
    expect(view.locator(".bracket").last).to_be_visible()


def test_a_compilation_has_all_its_graphs_and_their_verdicts(exported):
    live = jit.show(made.compilation())
    for step in (action("choose", at=2), action("check"), action("choose", at=0)):
        live.perform(step)
    view = exported(live)
    first, pause, last = view.get_by_role("listbox", name="Graphs and breaks").get_by_role("option").all()
    inspector = view.locator(".js-right")
    node(view, "sin").click()
    expect(inspector).to_contain_text("f64[3]")
    last.click()
    expect(last).to_contain_text("✕ Changes the results")
    expect(view.get_by_role("status")).to_have_attribute("data-tone", "bad")
    view.get_by_role("slider").fill("0")
    expect(view).to_have_attribute("data-position", "0")
    expect(last).to_have_attribute("aria-selected", "true")
    node(view, "sin").click()
    expect(inspector).to_contain_text("f64[5]")
    view.press("Escape")
    pause.click()
    expect(inspector).to_contain_text("Unsupported: it prints")
    first.click()
    button(view, "Next rewrite").click()
    expect(view.get_by_role("status")).to_contain_text("Rewrite 1 of")
    expect(first).to_have_attribute("aria-selected", "true")
