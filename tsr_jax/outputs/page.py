"""A local web page to try a model on."""

import html
import tempfile
import time
from pathlib import Path
from typing import Any

import gradio as gr

from tsr_jax.errors import InputError
from tsr_jax.inference.recognizer import Recognizer
from tsr_jax.inference.transcript import Transcript
from tsr_jax.outputs.formats import ONE_PER_VIDEO, render
from tsr_jax.progress import log
from tsr_jax.saved.model import SavedModel
from tsr_jax.video.source import Source

STYLE = """
#timeline .scroll { overflow-x: auto; }
#timeline .track { position: relative; height: 84px; min-width: 100%; background: var(--block-background-fill); }
#timeline button { position: absolute; height: 32px; padding: 0 4px; border-radius: 4px; text-align: left;
    white-space: nowrap; font-size: 13px; color: #111; background: #fed7aa; }
#timeline .playhead { position: absolute; top: 0; bottom: 0; width: 2px; background: #dc2626; }
"""
SCRIPT = """<script>
document.addEventListener("timeupdate", event => {
    const track = document.querySelector("#timeline .track");
    if (track) track.lastElementChild.style.left = 100 * event.target.currentTime / track.dataset.seconds + "%";
}, true);
document.addEventListener("click", event => {
    const start = event.target.closest("#timeline button")?.dataset.start;
    if (start) document.querySelector("#clip video[src]").currentTime = start;
});
</script>"""
PIXELS_A_SECOND = 100
USUAL_FACTORS = (2, 3, 4, 6, 8, 12)


def timeline(transcript: Transcript) -> str:
    """Each gloss at its time, on two lanes so that long names stay readable."""
    scale = 100 / transcript.end
    buttons = "".join(
        f'<button data-start="{start}" title="{start:.2f} to {end:.2f} s, confidence {confidence:.2f}" '
        f'style="left: {start * scale:.3f}%; width: {(end - start) * scale:.3f}%; top: {8 + index % 2 * 36}px">'
        f"{html.escape(gloss)}</button>"
        for index, (gloss, start, end, confidence) in enumerate(transcript.glosses)
    )
    size = f'data-seconds="{transcript.end}" style="width: {PIXELS_A_SECOND * transcript.end:.0f}px"'
    return f'<div class="scroll"><div class="track" {size}>{buttons}<div class="playhead"></div></div></div>'


def _factors_offered(model: SavedModel) -> list[int]:
    factors = {1, model.own.factor, *model.trained_factors}
    if any(key.factor is None for key in model.upsamplers):
        factors.update(USUAL_FACTORS)
    return sorted(factors)


def create_page(recognizer: Recognizer, scratch: Path) -> gr.Blocks:
    def recognise(video: str | None, factor: int) -> tuple[Any, ...]:
        if not video:
            return "", "", "", None
        started = time.perf_counter()
        (result,) = recognizer.predict_all([Source(Path(video))], recognizer.model.choose(factor))
        if isinstance(result, InputError):
            return "", "", str(result).replace(video, Path(video).name), None
        took = f"{time.perf_counter() - started:.2f} s for {result.end:.1f} s of video, at factor {factor}"
        folder = Path(tempfile.mkdtemp(dir=scratch))
        files = [folder / f"{Path(video).stem}.{format}" for format in ONE_PER_VIDEO]
        for format, file in zip(ONE_PER_VIDEO, files, strict=True):
            # The ELAN file links to the video as its neighbour, which is where it will be once downloaded.
            file.write_text(render(format, [result], Path(video).with_name(file.name), False), encoding="utf-8")
        return timeline(result), " ".join(gloss.gloss for gloss in result.glosses), took, [*map(str, files)]

    with gr.Blocks(title="tsr_jax", analytics_enabled=False, delete_cache=(600, 3600)) as page:
        with gr.Row():
            # Gradio mirrors a webcam by default, which would swap the signer's hands.
            unmirrored = gr.WebcamOptions(mirror=False)
            clip = gr.Video(label="Clip", webcam_options=unmirrored, include_audio=True, height=400, elem_id="clip")
            with gr.Column():
                about = "The CNN runs on one frame in this many"
                factor = gr.Radio(
                    _factors_offered(recognizer.model), value=recognizer.model.own.factor, label="Factor", info=about
                )
                glosses = gr.Textbox(label="Glosses")
                status = gr.Textbox(label="Time taken")
                files = gr.File(label="Subtitles and ELAN", file_count="multiple", interactive=False)
        outputs = [gr.HTML(elem_id="timeline"), glosses, status, files]
        gr.on([clip.change, factor.change], recognise, [clip, factor], outputs, api_visibility="private")
    return page


def serve(recognizer: Recognizer, host: str, port: int, max_megabytes: int) -> None:
    # The default theme would fetch its fonts from Google.
    theme = gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"])
    log.info(f"Serving on http://{host}:{port}. Stop with Ctrl-C.")
    with tempfile.TemporaryDirectory() as scratch:
        create_page(recognizer, Path(scratch)).launch(
            server_name=host,
            server_port=port,
            share=False,
            quiet=True,
            ssr_mode=False,
            max_file_size=max_megabytes * 2**20,
            footer_links=[],
            theme=theme,
            css=STYLE,
            head=SCRIPT,
        )
