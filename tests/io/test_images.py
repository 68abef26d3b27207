import io
import struct
import sys
import threading
import warnings
import zlib

import cv2
import numpy as np
import pikepdf
import pillow_heif
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps
from PIL.TiffImagePlugin import ImageFileDirectory_v2
from support.factories import draw_shape

import grcnn
from grcnn.io import parallel
from grcnn.io.image_conversion import get_white_level
from grcnn.io.inputs import iter_inputs

RAMP = np.add.outer(np.arange(24) * 4, np.arange(32) * 5).astype(np.uint8)
COLOR = np.stack([RAMP, 255 - RAMP, RAMP // 2], axis=2)


def decode_pixels(source):
    (source,) = iter_inputs([source])
    return np.asarray(source.decode()).astype(int)


def make_palette_image(indices):
    image = Image.fromarray(indices)
    image.putpalette([value for index in range(256) for value in (index, 255 - index, index // 2)])
    return image


def save_image(image, path, **options):
    image.save(path, **options)
    return path


@pytest.mark.parametrize("name", ["a.JPG", "a.jpeg", "a.png", "a.bmp", "a.TIFF", "a.webp", "a.gif", "é à.png"])
def test_supported_formats_and_file_names_decode(name, tmp_path):
    save_image(Image.fromarray(COLOR), tmp_path / name)
    assert np.abs(decode_pixels(tmp_path) - COLOR).mean() < 4


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "rotations"), [(3, 2), (6, 1), (8, 3)])
def test_exif_orientation_is_applied(suffix, orientation, rotations, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    path = save_image(Image.fromarray(np.rot90(COLOR, rotations)), tmp_path / f"a.{suffix}", exif=exif)
    assert np.abs(decode_pixels(path) - COLOR).mean() < 4
    with Image.open(path) as image:
        assert np.abs(decode_pixels(image) - COLOR).mean() < 4


@pytest.mark.parametrize("orientation", range(10))
def test_orientation_matches_pillow_and_is_applied_once(orientation, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    (source,) = iter_inputs(save_image(Image.fromarray(COLOR), tmp_path / "a.png", exif=exif))
    with Image.open(source.path) as image:
        assert np.array_equal(decode_pixels(source.decode()), ImageOps.exif_transpose(image))


@pytest.mark.parametrize(
    ("image", "suffix", "expected"),
    [
        (Image.fromarray(RAMP.astype(np.uint16) * 257), "png", RAMP),
        (Image.fromarray(RAMP.astype(np.uint16) * 16), "tif", RAMP),
        (Image.fromarray(RAMP.astype(np.float32) / 255), "tif", RAMP),
        (Image.fromarray(COLOR).convert("CMYK"), "jpg", COLOR),
        (Image.fromarray(RAMP > 99), "png", (RAMP > 99) * 255),
        (make_palette_image(RAMP), "png", COLOR),
        (Image.fromarray(RAMP).convert("LA"), "png", RAMP),
    ],
)
def test_pixel_formats_match_a_viewer(image, suffix, expected, tmp_path):
    assert np.abs(decode_pixels(save_image(image, tmp_path / f"a.{suffix}")) - expected).mean() < 3


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize(("mode", "suffix"), [("RGBA", "png"), ("LA", "png"), ("RGBA", "gif")])
def test_glyphs_on_a_transparent_background_stay_visible(ink, mode, suffix, tmp_path):
    image = Image.new("RGBA", (20, 20), (ink, ink, ink, 0))
    ImageDraw.Draw(image).rectangle([8, 2, 11, 17], (ink, ink, ink, 255))
    pixels = decode_pixels(save_image(image.convert(mode), tmp_path / f"a.{suffix}"))
    assert (pixels[10, 10] == ink).all()
    assert (pixels[0, 0] == 255 - ink).all()


def test_each_page_gets_a_result(trained, tmp_path):
    rng = np.random.default_rng(1)
    pages = [draw_shape(kind, rng) for kind in ("disc", "bar", "cross")]
    for name, options in (("a.tif", {}), ("a.pdf", {"resolution": 150, "quality": 100})):
        path = save_image(pages[0], tmp_path / name, save_all=True, append_images=pages[1:], **options)
        results = grcnn.predict(trained, path)
        assert [result.label for result in results] == ["disc", "bar", "cross"]
        assert results[1].input == f"{path}#2"


def test_heic_is_decoded(tmp_path):
    pillow_heif.from_pillow(Image.fromarray(COLOR)).save(tmp_path / "a.HEIC", quality=95)
    assert np.abs(decode_pixels(tmp_path) - COLOR).mean() < 4


@pytest.mark.parametrize(("name", "module"), [("a.heic", "pillow_heif")])
def test_missing_heic_extra_is_named(name, module, tmp_path, monkeypatch):
    (tmp_path / name).write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(grcnn.InputError, match=f"pip install {module.replace('_', '-')}"):
        decode_pixels(tmp_path)


def test_all_input_types_give_the_same_result(trained, tmp_path):
    image = draw_shape("cross", np.random.default_rng(2), 40)
    path, array = save_image(image, tmp_path / "a.png"), np.asarray(image)
    inputs = [path, str(path), tmp_path, image, image.convert("RGBA"), array, array / 255, array.astype(int)]
    predictor = grcnn.load(trained)
    assert len({predictor(form)[0].top for form in inputs}) == 1
    gray = np.asarray(image.convert("L"))
    assert predictor(gray)[0].top == predictor(gray[..., None])[0].top == predictor(image.convert("L"))[0].top


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (COLOR.astype(float), "floats outside 0 to 1"),
        (np.full((4, 4), np.nan), "floats outside 0 to 1"),
        (COLOR.transpose(2, 0, 1), "channels last"),
        (RAMP.astype(int) - 9, "integers outside"),
        (np.zeros(5), "not an image"),
        (None, "not an image"),
    ],
)
def test_ambiguous_arrays_are_rejected(array, message):
    with pytest.raises(grcnn.InputError, match=message):
        decode_pixels(array)


def test_result_is_independent_of_size_and_batch(trained):
    predictor, image = grcnn.load(trained), draw_shape("disc", np.random.default_rng(3)).resize((225, 225), 0)
    others = [image.resize(size) for size in ((2000, 32), (1, 1), (240, 240), (300, 300))]
    (alone,), together = predictor(image), predictor([image, *others])
    assert len(together) == 5
    assert alone.label == together[0].label == predictor(image.resize((16, 16), Image.Resampling.BILINEAR))[0].label
    assert alone.confidence == pytest.approx(together[0].confidence, abs=1e-3)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_500, 60_000])
def test_pixel_limit_is_checked_before_decoding(side, tmp_path):
    content = bytearray(save_image(Image.new("L", (1, 1)), tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)  # only the header is large: decoding would say "truncated"
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(grcnn.InputError, match="limit of 150,000,000 pixels"):
        decode_pixels(tmp_path / "a.png")


@pytest.mark.parametrize("options", [{}, {"compression": "tiff_lzw"}, {"big_tiff": True}])
def test_tiff_page_is_read_without_the_preceding_pages(options, tmp_path, monkeypatch):
    pages = [Image.fromarray(COLOR[:, number:] if number % 2 else RAMP[number:]) for number in range(20)]
    sources = list(
        iter_inputs(save_image(pages[0], tmp_path / "a.tif", save_all=True, append_images=pages[1:], **options))
    )
    assert [source.decode().tobytes() for source in sources] == [page.tobytes() for page in pages]
    assert len({source.digest() for source in sources}) == 20

    load, offsets = ImageFileDirectory_v2.load, set()
    monkeypatch.setattr(ImageFileDirectory_v2, "load", lambda tags, file: offsets.add(file.tell()) or load(tags, file))
    sources[-1].decode()
    assert len(offsets) == 1


def test_truncated_tiff_is_an_error(tmp_path):
    page = Image.fromarray(COLOR)
    content = save_image(page, tmp_path / "a.tif", save_all=True, append_images=[page] * 3).read_bytes()
    for length in range(len(content) // 4, len(content) - 99, len(content) // 8):
        (tmp_path / "a.tif").write_bytes(content[:length])
        with warnings.catch_warnings(action="ignore"), pytest.raises(grcnn.InputError, match="corrupt"):
            [source.decode() for source in iter_inputs(tmp_path)]


def test_16_bit_white_is_zero_tiff_is_inverted(tmp_path):
    negative = Image.fromarray((255 - RAMP).astype(np.uint16) * 257)
    path = save_image(negative, tmp_path / "a.tif")
    tag = struct.pack("<HHI", 262, 3, 1)
    path.write_bytes(path.read_bytes().replace(tag + b"\1", tag + b"\0"))
    assert (decode_pixels(path) == RAMP).all()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_malformed_exif_is_tolerated(suffix, tmp_path):
    orientation_tag, malformed_tag = struct.pack("<HHII", 274, 3, 1, 6), struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation_tag + malformed_tag + bytes(4)
    for rotations, exif_bytes in ((1, exif), (0, b"Exif\0\0invalid!")):
        path = save_image(Image.fromarray(np.rot90(COLOR, rotations)), tmp_path / f"a.{suffix}", exif=exif_bytes)
        with Image.open(path) as image:
            assert np.abs(decode_pixels(path) - COLOR).mean() < 4
            assert (decode_pixels(image) == decode_pixels(path)).all()


def test_url_is_rejected():
    with pytest.raises(grcnn.InputError, match=r"https://a\.invalid/b\.png: .* download it"):
        decode_pixels("https://a.invalid/b.png")


@pytest.fixture
def decode_squares(tmp_path, monkeypatch):
    """Return each square's width and decoding thread, with four cores and a budget of 400 pixels."""
    monkeypatch.setattr("os.process_cpu_count", lambda: 4)
    for name, value in {"_MIN_THREADED_SECONDS": 0, "_MIN_POOL_SECONDS": 0, "_TIMED_COUNT": 0}.items():
        monkeypatch.setattr(parallel, name, value)
    monkeypatch.setattr(parallel, "_MAX_TOTAL_PIXELS", 400)

    def threads(*sides):
        paths = [save_image(Image.new("L", (side, side)), tmp_path / f"{side}.png") for side in sides]
        return parallel.map_images(
            lambda source: (source.decode().width, threading.current_thread().name.rpartition("_")[0]),
            list(iter_inputs(paths)),
        )

    return threads


def test_larger_images_use_fewer_threads(decode_squares):
    sides, (small, large, medium, other) = zip(*decode_squares(10, 15, 14, 9), strict=True)
    assert sides == (10, 15, 14, 9)
    assert small == other != medium != large == ""


def test_loader_worker_starts_no_threads(decode_squares):
    loader = torch.utils.data.DataLoader(
        [3], num_workers=1, collate_fn=lambda _: decode_squares(3, 4), multiprocessing_context="fork"
    )
    assert list(loader) == [[(3, ""), (4, "")]]


def test_bytes_files_and_tensors_decode_like_the_path(tmp_path):
    path, buffer = save_image(Image.fromarray(COLOR), tmp_path / "a.png"), io.BytesIO()
    Image.fromarray(COLOR).save(buffer, "PNG")  # leaves the position at the end
    tensor = torch.from_numpy(COLOR).permute(2, 0, 1)
    with path.open("rb") as file:
        inputs = [
            path.read_bytes(),
            bytearray(path.read_bytes()),
            buffer,
            file,
            tensor,
            (tensor / 255).requires_grad_(),
        ]
        for item in inputs:
            (source,) = iter_inputs(item)
            assert np.array_equal(source.decode(), COLOR)
        assert [source.name for source in iter_inputs(inputs[2:4])] == ["input 0", str(path)]
        assert len({source.digest() for source in iter_inputs([path, *inputs[:4]])}) == 1
    assert [np.array_equal(source.decode(), COLOR) for source in iter_inputs(torch.stack([tensor] * 2))] == [True] * 2


def test_invalid_bytes_and_text_files_fail_individually():
    for source, message in zip(iter_inputs([b"", io.StringIO("a")]), ["input 0: .*empty", "text mode"], strict=True):
        with pytest.raises(grcnn.InputError, match=message):
            source.decode()


@pytest.mark.parametrize("suffix", ["tif", "pdf", "heic"])
def test_every_page_is_read_from_a_path_or_bytes(suffix, tmp_path):
    pages, path = [Image.new("RGB", (64, 64), (value,) * 3) for value in (20, 120, 220)], tmp_path / f"a.{suffix}"
    if suffix == "heic":
        container = pillow_heif.from_pillow(pages[0])
        for page in pages[1:]:
            container.add_from_pillow(page)
        container.save(path, primary_index=1)
    else:
        pages[0].save(path, save_all=True, append_images=pages[1:])
    for item in (path, path.read_bytes()):
        assert [np.median(source.decode()) for source in iter_inputs(item)] == pytest.approx([20, 120, 220], abs=3)


def test_pdf_resolution_is_configurable(tmp_path):
    path = save_image(Image.new("L", (72, 144)), tmp_path / "a.pdf", resolution=72)
    assert [next(iter_inputs(path, dpi=dpi)).decode().size for dpi in (72, 288)] == [(72, 144), (288, 576)]


@pytest.mark.parametrize("subfile_types", [(0, 1, 1), (1, 0, 4)])
def test_tiff_overviews_and_masks_are_not_pages(subfile_types, tmp_path):
    frames = [Image.fromarray(RAMP[::2, ::2] if subfile_type else RAMP) for subfile_type in subfile_types]
    for frame, subfile_type in zip(frames, subfile_types, strict=True):
        frame.encoderinfo = {"tiffinfo": {254: subfile_type}}
    path = save_image(frames[0], tmp_path / "a.tif", save_all=True, append_images=frames[1:])
    assert np.array_equal(decode_pixels(path), RAMP)
    assert next(iter_inputs(path)).name == str(path)


@pytest.mark.parametrize("white_level", [1023, 4095, 65535])
@pytest.mark.parametrize(("suffix", "channel_count"), [("png", 3), ("png", 4), ("tif", 3), ("tif", 4), ("ppm", 3)])
def test_16_bit_color_is_scaled_like_16_bit_gray(white_level, suffix, channel_count, tmp_path):
    gray = np.rint(RAMP * (white_level / 255)).astype(np.uint16)
    cv2.imwrite(
        path := tmp_path / f"a.{suffix}", np.dstack([gray, gray, gray, np.full_like(gray, 65535)][:channel_count])
    )
    assert np.array_equal(decode_pixels(path), np.dstack([RAMP] * 3))
    assert get_white_level(next(iter_inputs(path)).decode()) == white_level


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.mp4", b"\0\0\0\x18ftypisom", "a video"),
        ("a.jpg", b"\0\0\0\x18ftypqt  ", "a video"),
        ("a.avi", b"RIFF\0\0\0\0AVI ", "a video"),
        ("a.svg", b"<svg/>", r"unsupported file type image/svg\+xml"),
        ("a.png", b"%PDF-1.4", "a PDF under another suffix"),
        ("a.png", b"hello", "corrupt"),
    ],
)
def test_unsupported_file_is_named_by_its_type(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content + bytes(40))
    with pytest.raises(grcnn.InputError, match=message):
        decode_pixels(tmp_path / name)


def test_password_protected_pdf_is_named(tmp_path):
    with pikepdf.new() as document:
        document.add_blank_page()
        document.save(tmp_path / "a.pdf", encryption=pikepdf.Encryption(user="user", owner="owner"))
    with pytest.raises(grcnn.InputError, match=r"a\.pdf: .*password"):
        decode_pixels(tmp_path / "a.pdf")
