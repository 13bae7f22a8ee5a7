#include <chrono>
#include <iostream>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/data_dir.h"
#include "jobs/key_file.h"

namespace tandem::cli {
namespace {

void add(const DataLayout& folder, const KeysArguments& given) {
  const KeyFile file(folder);
  const bool is_first = !file.exists();
  const NewKey wanted{given.name, given.role.empty() ? std::nullopt : std::optional(parse_role(given.role)),
                      given.max_queue};
  const std::string secret = given.replace ? file.replace(wanted) : file.add(wanted);
  log::info("This is the key of {}. Only its hash is kept, in {}, so it cannot be shown again.", quote(given.name),
            file.path().string());
  if (std::error_code absent; !std::filesystem::exists(folder.database(), absent)) {
    log::warn("no server has used {} yet; only one that is given it as --data-dir will ask for keys",
              folder.root().string());
  } else if (is_first) {
    log::info("From now on every call needs a key. The jobs stored so far belong to --api-key.");
  }
  std::cout << secret << '\n';
}

void list(const KeyFile& file, bool as_json) {
  Json keys = Json::array();
  std::string table = formatted("{:<9}{:<11}{:<12}{}\n", "Role", "Max queue", "Added", "Name");
  for (const ApiKey& key : file.read()) {
    if (key.is_removed()) continue;
    keys.push_back({{"name", key.name},
                    {"role", name_of(key.role)},
                    {"max_queue", key.max_images ? Json(*key.max_images) : Json()},
                    {"created", key.created}});
    const std::string day = formatted("{:%F}", std::chrono::sys_seconds(std::chrono::seconds(key.created)));
    table += formatted("{:<9}{:<11}{:<12}{}\n", name_of(key.role),
                       key.max_images ? std::to_string(*key.max_images) : "-", day, key.name);
  }
  std::cout << (as_json ? json_text(Json{{"keys", keys}}, 2) + '\n' : table);
}

}  // namespace

void keys(const Arguments& arguments) {
  const KeysArguments& given = arguments.keys;
  const std::string& action = given.action;
  if (action != "add" && action != "list" && action != "remove")
    throw InputError("keys {}: expected add, list or remove", quote(action));
  if (action == "list" && !given.name.empty()) throw InputError("keys list takes no name");
  if (action != "list" && given.name.empty()) throw InputError("keys {0} needs a name, as in `keys {0} ann`", action);
  if (action != "add" && (!given.role.empty() || given.max_queue || given.replace))
    throw InputError("--role, --max-queue and --replace are for `keys add`");
  if (action != "list" && arguments.json) throw InputError("--json is for `keys list`");

  const DataLayout folder(data_dir(arguments.data_dir));
  if (action == "add") return add(folder, given);
  const KeyFile file(folder);
  if (std::error_code absent; !std::filesystem::is_directory(folder.root(), absent))
    throw InputError("--data-dir {}: there is no such folder", folder.root().string());
  if (action == "list") return list(file, arguments.json);
  file.remove(given.name);
  log::info("The key of {} is removed. Its unfinished jobs are cancelled, and the others are kept.", quote(given.name));
}

}  // namespace tandem::cli
