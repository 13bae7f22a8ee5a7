#include "request/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "request/defaults.h"
#include "request/fields.h"
#include "support/throws.h"

namespace tandem {
namespace {

Request from_json(std::string_view text, Request request = {}) {
  set_fields(request, nlohmann::json::parse(text));
  return request;
}

constexpr std::string_view kEveryField = R"({
  "prompt": "très 中 🐈", "negative": "blur", "literal": true, "size": "800x1200", "steps": 4,
  "guidance": 0.30000000000000004, "guidance-rescale": 0.5, "seed": 9223372036854775805, "count": 3,
  "schedule": "karras", "sampler": "euler-a", "rng": "cuda", "clip-skip": 3, "conventions": "a1111", "prediction": "v",
  "mask-mode": "opaque", "mask-blur": 0, "mask-area": "masked", "mask-padding": 8, "mask-fill": "noise",
  "no-overlay": true,
  "model": "m", "vae": "v", "refiner": "r", "refiner-start": 0.6, "image": "i.png", "mask": "m.png", "strength": 0.4,
  "text-encoder": [{"name": "t"}], "model-type": "base", "reference": [{"image": "r.png"}],
  "hires-size": "1600x2400", "hires-scale": 1.5, "hires-steps": 9, "hires-strength": 0.3,
  "variation-strength": 0.2, "variation-seed": 5, "grid": [{"axis": "steps=2,3"}], "outpaint": "1,2,3,4",
  "hires-upscaler": "h", "upscale": 2.5, "upscaler": "u", "redraw": 0.3, "tile-size": 512, "tile-overlap": 32,
  "detailer": true, "detailer-strength": 0.5, "detailer-prompt": "p", "detailer-negative": "n", "detailer-steps": 7,
  "detailer-confidence": 0.4, "detailer-faces": 2, "detailer-dilation": -3, "detailer-blur": 1, "detailer-padding": 9,
  "lora": [{"name": "ink", "scale": -0.5, "text-scale": 2}, {"name": "oil", "scale": 1}],
  "embedding": [{"name": "e", "word": "w"}],
  "controlnet": [{"name": "c", "image": "c.png", "scale": 0.7, "start": 0.1, "end": 0.9, "preprocess": "canny:10,20",
                  "resolution": 512, "type": "depth"}],
  "ip-adapter": [{"name": "a", "image": "a.png", "scale": 0.2, "encoder": "vit"}],
  "instantid": "id", "face": "f.jpg", "pose": "p.jpg", "keypoints": "k.png", "face-scale": 0.1, "pose-scale": 0.2})";

TEST(RequestJson, CarriesEveryFieldThereAndBack) {
  const Request request = from_json(kEveryField);
  for (const Field& field : request_fields()) EXPECT_TRUE(field.show(request, 0)) << field.name;
  EXPECT_EQ(to_json(request), nlohmann::json::parse(kEveryField));
}

TEST(RequestJson, AnAdapterMayBeWrittenAsOnTheCommandLine) {
  const Request expected{.loras = {{"ink", 0.5}}, .controls = {{"depth", Attachment{"room.png"}}}};
  EXPECT_EQ(from_json(R"({"lora": "ink:0.5", "controlnet": "depth", "control_image": "room.png"})"), expected);
  EXPECT_EQ(from_json(R"({"lora": ["ink:0.5"], "controlnet": {"name": "depth", "image": "room.png"}})"), expected);
}

TEST(RequestJson, AScheduleOutranksTheOneInASamplersName) {
  EXPECT_EQ(from_json(R"({"sampler": "DPM++ 2M Karras"})", {.schedule = Schedule::Ays}).schedule, Schedule::Karras);
  EXPECT_EQ(from_json(R"({"sampler": "DPM++ 2M Karras", "schedule": "ays"})").schedule, Schedule::Ays);
}

TEST(RequestJson, AListReplacesTheOneBefore) {
  const Request before{.loras = {{"ink", 0.5}, {"oil"}}};
  EXPECT_EQ(from_json(R"({"lora": "chalk"})", before).loras, std::vector<LoraUse>{{"chalk"}});
  EXPECT_EQ(from_json(R"({"lora": []})", before), Request());
  EXPECT_EQ(from_json(R"({"lora": null})", before), before);
}

TEST(RequestJson, NamesWhatIsWrongInAnEntry) {
  EXPECT_THROWS(InputError, from_json(R"({"lora": [{"scale": 1}]})"), "lora: an entry has no name");
  EXPECT_THROWS(InputError, from_json(R"({"lora": [{"name": "a", "scales": 1}]})"), "did you mean 'scale'?");
  EXPECT_THROWS(InputError, from_json(R"({"lora": "ink:1:2"})"), "lora ink:1:2: expected a name and at most one scale");
  EXPECT_THROWS(InputError, from_json(R"({"embedding": "e:a:b"})"), "at most one word");
  EXPECT_THROWS(InputError, from_json(R"({"controlnet": ["a", "b", "c", "d", "e"]})"), "at most 4");
}

TEST(Defaults, FillOnlyWhatARequestLeavesOpen) {
  const Request turbo = parse_defaults("\ufeff{\"Steps\": 4,\r\n\"guidance\": 0, \"size\": 512}", "turbo.tandem.json");
  EXPECT_EQ(fill_defaults({.steps = 1}, turbo), (Request{.size = Size{512, 512}, .steps = 1, .guidance = 0}));
  EXPECT_EQ(fill_defaults({.image = Attachment{"photo.jpg"}}, turbo).size, std::nullopt);
  EXPECT_THROWS(InputError, parse_defaults(R"({"image": "a.png"})", "m.tandem.json"),
                "m.tandem.json: a model cannot set");
}

}  // namespace
}  // namespace tandem
