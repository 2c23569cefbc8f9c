#include "common/picture.h"

#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "common/messages.h"

namespace kiln::tools {
namespace {

constexpr int kJpegQuality = 95;
// On photographs, a few percent larger than zlib's default and several times as fast.
constexpr int kPngCompression = 2;
constexpr std::int64_t kMostPixels = std::int64_t{1} << 29;
constexpr std::int64_t kAlwaysAffordable = std::int64_t{1} << 24;
constexpr std::int64_t kMostPixelsInAByte = 8 * 1032;  // a bit each, deflated as far as can be

using Jpeg = std::unique_ptr<void, decltype(&tj3Destroy)>;

struct Png {
  png_structp codec = nullptr;
  png_infop info = nullptr;
};

[[noreturn]] void throw_png_error(png_structp /*codec*/, png_const_charp message) {
  fail("bad PNG picture: {}", message);
}
void ignore_png_warning(png_structp /*codec*/, png_const_charp /*message*/) {}

const unsigned char* unsigned_bytes(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

// Before memory is taken for the size that a header claims.
void require_sane_size(std::int64_t width, std::int64_t height, std::size_t file_bytes) {
  if (width * height > std::max<std::int64_t>(file_bytes * kMostPixelsInAByte, kAlwaysAffordable))
    fail("{} bytes cannot hold a picture of {}x{} pixels", file_bytes, width, height);
  if (width * height > kMostPixels) fail("a picture of {}x{} pixels is too large", width, height);
}

// `exif` is a JPEG file, or an EXIF block with its header.
Picture<float> turn_upright(Picture<float> picture, std::string_view exif) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(
      exif_data_new_from_data(unsigned_bytes(exif), exif.size()), exif_data_unref);
  const ExifEntry* entry =
      data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->size < 2) return picture;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  if (orientation < 2 || orientation > 8) return picture;

  const bool transposed = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Picture<float> upright(transposed ? picture.height : picture.width,
                         transposed ? picture.width : picture.height, picture.channels);
  for (std::int64_t y = 0; y < picture.height; ++y) {
    for (std::int64_t x = 0; x < picture.width; ++x) {
      const float* from =
          picture.pixel(from_right ? picture.width - 1 - x : x, from_bottom ? picture.height - 1 - y : y);
      std::copy_n(from, picture.channels, transposed ? upright.pixel(y, x) : upright.pixel(x, y));
    }
  }
  return upright;
}

Picture<float> decode_png(std::string_view bytes) {
  const std::size_t file_bytes = bytes.size();
  Png png{png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, throw_png_error, ignore_png_warning)};
  const std::shared_ptr<Png> cleanup(&png,
                                     [](Png* p) { png_destroy_read_struct(&p->codec, &p->info, nullptr); });
  png.info = png_create_info_struct(png.codec);
  png_set_read_fn(png.codec, &bytes, [](png_structp codec, png_bytep to, std::size_t count) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(codec));
    if (count > rest.size()) png_error(codec, "the file is cut short");
    std::memcpy(to, rest.data(), count);
    rest.remove_prefix(count);
  });
  png_read_info(png.codec, png.info);
  png_set_expand_16(png.codec);  // whatever the file holds, a palette included
  png_set_swap(png.codec);
  png_set_interlace_handling(png.codec);
  png_read_update_info(png.codec, png.info);

  const std::int64_t width = png_get_image_width(png.codec, png.info);
  const std::int64_t height = png_get_image_height(png.codec, png.info);
  require_sane_size(width, height, file_bytes);
  Picture<std::uint16_t> deep(width, height, png_get_channels(png.codec, png.info));
  std::vector<png_bytep> rows;
  for (std::int64_t y = 0; y < height; ++y) rows.push_back(reinterpret_cast<png_bytep>(deep.pixel(0, y)));
  png_read_image(png.codec, rows.data());
  png_read_end(png.codec, png.info);

  Picture<float> picture(width, height, deep.channels);
  std::ranges::transform(deep.samples, picture.samples.begin(), [](float sample) { return sample / 65535; });
  png_uint_32 exif_size = 0;
  png_bytep exif = nullptr;
  if (png_get_eXIf_1(png.codec, png.info, &exif_size, &exif) == 0) return picture;
  return turn_upright(std::move(picture), std::string("Exif\0\0", 6).append(exif, exif + exif_size));
}

Picture<float> decode_jpeg(std::string_view bytes) {
  const Jpeg jpeg(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  bool warned = false;
  const auto check = [&](int status) {
    if (status == 0) return;
    // Cameras and editors leave stray bytes between the parts of a file, which cost no pixel.
    const std::string_view message = tj3GetErrorStr(jpeg.get());
    const bool only_stray_bytes =
        tj3GetErrorCode(jpeg.get()) == TJERR_WARNING && message.find("extraneous") != std::string_view::npos;
    if (!only_stray_bytes) fail("bad JPEG picture: {}", message);
    // Only the first warning is told, so it could hide that the last scan has no end.
    if (bytes.find("\xff\xd9", bytes.rfind("\xff\xda")) == std::string_view::npos)
      fail("bad JPEG picture: the file is cut short");
    if (!std::exchange(warned, true)) tell(LogLevel::Warning, message);
  };
  check(tj3DecompressHeader(jpeg.get(), unsigned_bytes(bytes), bytes.size()));
  const std::int64_t width = tj3Get(jpeg.get(), TJPARAM_JPEGWIDTH);
  const std::int64_t height = tj3Get(jpeg.get(), TJPARAM_JPEGHEIGHT);
  if (width <= 0 || height <= 0) fail("bad JPEG picture: the file is cut short");
  require_sane_size(width, height, bytes.size());
  const int colours = tj3Get(jpeg.get(), TJPARAM_COLORSPACE);
  if (colours == TJCS_CMYK || colours == TJCS_YCCK)
    throw Error("the picture is in CMYK", "convert it to RGB");
  const bool grey = colours == TJCS_GRAY;
  Picture<std::uint8_t> coarse(width, height, grey ? 1 : 3);
  check(tj3Decompress8(jpeg.get(), unsigned_bytes(bytes), bytes.size(), coarse.samples.data(), 0,
                       grey ? TJPF_GRAY : TJPF_RGB));

  Picture<float> picture(width, height, coarse.channels);
  std::ranges::transform(coarse.samples, picture.samples.begin(), [](float sample) { return sample / 255; });
  return turn_upright(std::move(picture), bytes);
}

}  // namespace

Picture<float> decode_picture(std::string_view bytes) {
  return bytes.starts_with(kPngMagic) ? decode_png(bytes) : decode_jpeg(bytes);
}

std::string encode_png(const Picture<std::uint8_t>& picture) {
  constexpr int kColourTypes[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GA, PNG_COLOR_TYPE_RGB,
                                  PNG_COLOR_TYPE_RGBA};
  Png png{png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, throw_png_error, ignore_png_warning)};
  const std::shared_ptr<Png> cleanup(&png, [](Png* p) { png_destroy_write_struct(&p->codec, &p->info); });
  png.info = png_create_info_struct(png.codec);
  std::string bytes;
  const auto append = [](png_structp codec, png_bytep data, std::size_t count) {
    static_cast<std::string*>(png_get_io_ptr(codec))->append(data, data + count);
  };
  png_set_write_fn(png.codec, &bytes, append, [](png_structp /*codec*/) {});
  png_set_compression_level(png.codec, kPngCompression);
  png_set_IHDR(png.codec, png.info, picture.width, picture.height, 8, kColourTypes[picture.channels - 1],
               PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
  png_write_info(png.codec, png.info);
  for (std::int64_t y = 0; y < picture.height; ++y) png_write_row(png.codec, picture.pixel(0, y));
  png_write_end(png.codec, nullptr);
  return bytes;
}

std::string encode_jpeg(const Picture<std::uint8_t>& picture) {
  if (picture.channels % 2 == 0) throw Error("JPEG cannot hold an alpha channel", "write a .png");
  const bool grey = picture.channels == 1;
  const Jpeg jpeg(tj3Init(TJINIT_COMPRESS), tj3Destroy);
  tj3Set(jpeg.get(), TJPARAM_QUALITY, kJpegQuality);
  tj3Set(jpeg.get(), TJPARAM_SUBSAMP, grey ? TJSAMP_GRAY : TJSAMP_444);
  unsigned char* data = nullptr;
  std::size_t size = 0;
  const int status =
      tj3Compress8(jpeg.get(), picture.samples.data(), static_cast<int>(picture.width), 0,
                   static_cast<int>(picture.height), grey ? TJPF_GRAY : TJPF_RGB, &data, &size);
  const std::unique_ptr<unsigned char, decltype(&tj3Free)> cleanup(data, tj3Free);
  if (status != 0) fail("cannot encode a JPEG picture: {}", tj3GetErrorStr(jpeg.get()));
  return {data, data + size};
}

}  // namespace kiln::tools
