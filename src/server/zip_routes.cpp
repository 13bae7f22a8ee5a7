#include "server/body.h"
#include "server/reply_parts.h"
#include "server/routes.h"
#include "server/zip_writer.h"

namespace tandem {
namespace {

constexpr size_t kMaxZipImages = 1000;
constexpr int64_t kMaxZipBytes = 2 * kGiB;
/// Each takes its size on the disk until it has been sent.
constexpr Quota::Limits kZips{
    .total = 2 * kMaxZipBytes, .per_key = kMaxZipBytes, .reserve = 512 * kMiB, .small = 64 * kMiB, .shares_per_key = 4};

struct Contents {
  std::vector<ZipEntry> entries;
  int64_t bytes = 0;
  std::vector<std::shared_ptr<void>> holds;
};

Contents contents_for(Queue& queue, const std::string& owner, const Json& images) {
  if (!images.is_array() || images.empty())
    throw InputError(R"(expected {{"images": [{{"job": "ID", "index": 0}}]}}, with at least one image)");
  if (images.size() > kMaxZipImages) {
    throw ApiError(ErrorCode::TooLarge, "a zip may have at most {} images, not {}; download them in parts",
                   kMaxZipImages, images.size());
  }
  std::vector<ZipEntry> entries;
  int64_t bytes = 0;
  std::vector<std::shared_ptr<void>> holds;
  for (const Json& wanted : images) {
    if (member(wanted, "job").is_null() || member(wanted, "index").is_null())
      throw InputError("images: each needs a `job` and an `index`");
    const std::string job = text_in(wanted, "job");
    holds.push_back(queue.hold(job));
    const StoredImage image = queue.history().image(owner, job, integer_in(wanted, "index", 0, 0, kMaxJobImages - 1));
    bytes += File::open(image.file).size();
    if (bytes > kMaxZipBytes) {
      throw ApiError(ErrorCode::TooLarge,
                     "a zip may hold at most {}, which the first {} images fill; download them in parts",
                     format_bytes(kMaxZipBytes), entries.size());
    }
    entries.push_back({formatted("{:04}-{}.{}", entries.size() + 1, image.seed, name_of(image.format)), image.file});
  }
  return {std::move(entries), bytes, std::move(holds)};
}

Reply zip(Queue& queue, Quota& zips, HttpCall& call) {
  const auto [entries, bytes, holds] = contents_for(queue, call.owner(), member(parse_object(call.body), "images"));
  call.drop_body();
  call.budget->rest(0);
  ReplyParts parts;
  parts.keep(zips.take(call.owner(), bytes));
  // Jobs need the same disk.
  if (static_cast<uint64_t>(bytes) > std::filesystem::space(queue.folder()).available / 2) {
    throw ApiError(ErrorCode::TooLarge,
                   "the server's disk has too little room for a zip of {}; download the images in parts",
                   format_bytes(bytes));
  }
  auto file = std::make_shared<File>(File::scratch(queue.folder()));
  write_zip(entries, *file);
  parts.add_file(std::move(file));
  Reply reply = std::move(parts).into_reply("application/zip");
  reply.headers["Content-Disposition"] = R"(attachment; filename="tandem.zip")";
  return reply;
}

}  // namespace

void add_zip_routes(Router& router, Queue& queue) {
  router.post("/api/v1/zip", [&, zips = std::make_shared<Quota>(kZips, "disk space for zip downloads")](
                                 HttpCall& call) { return zip(queue, *zips, call); });
}

}  // namespace tandem
