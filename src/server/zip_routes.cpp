#include "base/log.h"
#include "server/body.h"
#include "server/routes.h"
#include "server/zip_writer.h"

namespace tandem {
namespace {

constexpr size_t kMaxZipImages = 1000;
constexpr int64_t kMaxZipBytes = 2 * kGiB;
/// Each takes its size on the disk until it has been sent.
constexpr int kMaxZips = 2;

std::vector<ZipEntry> entries_for(Queue& queue, const Json& images) {
  if (!images.is_array() || images.empty())
    throw InputError(R"(expected {{"images": [{{"job": "ID", "index": 0}}]}}, with at least one image)");
  if (images.size() > kMaxZipImages) {
    throw ApiError(ErrorCode::TooLarge, "a zip may have at most {} images, not {}; download them in parts",
                   kMaxZipImages, images.size());
  }
  std::vector<ZipEntry> entries;
  std::optional<Job> job;
  int64_t bytes = 0;
  for (const Json& wanted : images) {
    if (member(wanted, "job").is_null() || member(wanted, "index").is_null())
      throw InputError("images: each needs a `job` and an `index`");
    if (const std::string id = text_in(wanted, "job"); !job || job->id != id) job = queue.get(id);
    const int index = integer_in(wanted, "index", 0, 0, kMaxJobImages - 1);
    if (job->is_private) throw ApiError(ErrorCode::NotFound, "job {} has no image {}", job->id, index);
    const std::filesystem::path file = queue.image_file(*job, index);
    bytes += File::open(file).size();
    if (bytes > kMaxZipBytes) {
      throw ApiError(ErrorCode::TooLarge,
                     "a zip may hold at most {}, which the first {} images fill; download them in parts",
                     format_bytes(kMaxZipBytes), entries.size());
    }
    const auto image = std::ranges::find_if(job->images, [&](const Json& each) { return each.at("index") == index; });
    entries.push_back(
        {formatted("{:04}-{}.{}", entries.size() + 1, to_text(image->at("seed")), name_of(job->encoding.format)),
         file});
  }
  return entries;
}

Reply zip(Queue& queue, Quota& zips, const HttpCall& call) {
  const std::vector<ZipEntry> entries = entries_for(queue, member(parse_object(call.body), "images"));
  const std::shared_ptr<void> share = zips.take();
  const auto file = std::make_shared<File>(File::scratch(queue.folder()));
  write_zip(entries, *file);

  Reply reply{.type = "application/zip", .headers = {{"Content-Disposition", R"(attachment; filename="tandem.zip")"}}};
  reply.stream = [share, file, size = file->size(), sent = int64_t{0}]() mutable -> std::optional<std::string> {
    if (sent == size) return std::nullopt;
    std::string piece(std::min(size - sent, kMiB), '\0');
    try {
      file->read(sent, std::as_writable_bytes(std::span(piece)));
    } catch (const Error& error) {
      log::warn("a zip was cut short: {}", error.what());
      return std::nullopt;
    }
    sent += std::ssize(piece);
    return piece;
  };
  return reply;
}

}  // namespace

void add_zip_routes(Router& router, Queue& queue) {
  router.post("/api/v1/zip", [&, zips = std::make_shared<Quota>(kMaxZips, "zip downloads")](const HttpCall& call) {
    return zip(queue, *zips, call);
  });
}

}  // namespace tandem
