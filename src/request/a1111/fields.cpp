#include "request/a1111/fields.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "request/values.h"

namespace tandem {
namespace {

using enum A1111Scope;
using enum A1111Field::Verdict;

constexpr std::string_view kOff = "|0|false|none|[]|{}";

constexpr A1111Field kFields[] = {
    {Body, Obeyed,
     "prompt|negative_prompt|seed|steps|cfg_scale|sampler_name|sampler_index|scheduler|width|height|batch_size|"
     "n_iter|refiner_checkpoint|refiner_switch_at|enable_hr|denoising_strength|init_images|include_init_images|"
     "resize_mode|mask|mask_blur|mask_blur_x|mask_blur_y|inpainting_fill|inpaint_full_res|"
     "inpaint_full_res_padding|inpainting_mask_invert|override_settings|override_settings_restore_afterwards|"
     "send_images|save_images|do_not_save_samples|alwayson_scripts|infotext|distilled_cfg_scale|subseed|"
     "subseed_strength"},
    {Body, Refused, "restore_faces", "Face restoration", kOff, "face restoration"},
    {Body, Refused, "tiling", "Tiling", kOff, "seamless tiling"},
    {Body, Refused, "seed_resize_from_w|seed_resize_from_h", "Seed resize from", "-1|0|-1x-1|0x0", "resizing of seeds"},
    {Body, Refused, "styles", "", kOff, "saved styles"},
    {Body, Refused, "script_name", "Script", kOff, "scripts"},
    {Body, Refused, "disable_extra_networks", "", kOff, "way to draw LoRA tags as words"},
    {Body, Refused, "eta|s_noise", "Eta|Sigma noise", "1", "way to scale a sampler's noise"},
    {Body, Refused, "s_churn", "Sigma churn", kOff, "churn in its samplers"},
    {Body, Refused, "s_min_uncond", "NGMS|Skip Early CFG", kOff, "way to skip the negative prompt in some steps"},
    {Body, Refused, "token_merging_ratio|token_merging_ratio_hr", "Token merging ratio|Token merging ratio hr", kOff,
     "token merging"},
    {Body, Refused, "initial_noise_multiplier", "Noise multiplier", "1", "way to scale the first noise"},
    {Body, Refused, "mask_round", "", "true|1", "soft masks over latents"},
    {Body, Refused, "controlnet_units", "", kOff, "ControlNet units outside alwayson_scripts"},
    {Body, Refused, "latent_mask", "", kOff, "separate mask for latents"},
    {Body, Harmless,
     "s_tmin|s_tmax|image_cfg_scale|do_not_save_grid|script_args|force_task_id|"
     "comments"},

    {Hires, Obeyed, "hr_scale|hr_resize_x|hr_resize_y|hr_second_pass_steps|hr_distilled_cfg|hr_upscaler"},
    {Hires, Refused, "", "Hires upscaler", "|Latent", "way to enlarge latents but Latent"},
    {Hires, Refused, "firstpass_image", "", kOff, "hires pass over a given image"},
    {Hires, Refused, "firstphase_width|firstphase_height", "", kOff, "hires sizes of the old kind"},
    {Hires, Refused, "hr_checkpoint_name|hr_additional_modules", "Hires checkpoint|Hires Module 1",
     "|[]|Use same checkpoint|Use same choices|[\"Use same choices\"]", "separate model for the hires pass"},
    {Hires, Refused, "hr_sampler_name|hr_scheduler", "Hires sampler|Hires schedule type",
     "|Use same sampler|Use same scheduler", "separate sampler for the hires pass"},
    {Hires, Refused, "hr_prompt|hr_negative_prompt|hr_cfg", "Hires prompt|Hires negative prompt|Hires CFG Scale", "",
     "separate prompt or guidance for the hires pass"},

    {Setting, Obeyed,
     "sd_model_checkpoint|sd_vae|forge_additional_modules|CLIP_stop_at_last_layers|randn_source|"
     "enable_prompt_comments|samples_save|samples_format|jpeg_quality"},
    {Setting, Refused, "face_restoration", "", kOff, "face restoration"},
    {Setting, Refused, "tiling", "", kOff, "seamless tiling"},
    {Setting, Refused, "emphasis", "Emphasis", "Original", "emphasis but Original"},
    {Setting, Refused, "comma_padding_backtrack", "", "20", "other distance at which to cut a prompt at a comma"},
    {Setting, Refused, "pad_cond_uncond|pad_cond_uncond_v0", "Pad conds|Pad conds v0", kOff,
     "padding of one prompt to the other"},
    {Setting, Refused, "beta_dist_alpha|beta_dist_beta", "Beta schedule alpha|Beta schedule beta", "0.6",
     "other shape for the Beta schedule"},
    {Setting, Refused, "sdxl_clip_l_skip", "", kOff, "clip skip for one text encoder alone"},
    {Setting, Refused, "sdxl_crop_top|sdxl_crop_left", "", kOff, "crop conditions"},
    {Setting, Refused, "sdxl_refiner_low_aesthetic_score", "", "2.5", "other aesthetic scores"},
    {Setting, Refused, "sdxl_refiner_high_aesthetic_score", "", "6", "other aesthetic scores"},
    {Setting, Refused, "sd_hypernetwork|sd_lora", "", kOff, "network that is added to every prompt"},
    {Setting, Refused, "extra_networks_default_multiplier", "", "1", "other default for a LoRA's scale"},
    {Setting, Refused, "hires_fix_use_firstpass_conds", "", kOff, "hires pass with the first pass's size conditions"},
    {Setting, Refused, "sd_unet", "", "Automatic|None", "replacement UNets"},
    {Setting, Refused, "sd_vae_encode_method|sd_vae_decode_method", "VAE Encoder|VAE Decoder", "Full", "TAESD"},
    {Setting, Refused, "sd_vae_overrides_per_model_preferences", "", "true",
     "way to let a checkpoint's VAE outrank sd_vae"},
    {Setting, Refused, "hires_fix_refiner_pass", "Hires refiner", "second pass", "refiner in the first pass"},
    {Setting, Refused, "eta_noise_seed_delta", "ENSD", kOff, "offset for the seed of a sampler's noise"},
    {Setting, Refused, "eta_ancestral|s_noise", "", "1", "way to scale a sampler's noise"},
    {Setting, Refused, "eta_ddim", "Eta DDIM", kOff, "noise in DDIM"},
    {Setting, Refused, "s_churn", "", kOff, "churn in its samplers"},
    {Setting, Refused, "s_min_uncond|skip_early_cond", "", kOff, "way to skip the negative prompt in some steps"},
    {Setting, Refused, "sigma_min|sigma_max|rho|always_discard_next_to_last_sigma|enable_quantization",
     "Schedule min sigma|Schedule max sigma|Schedule rho|Discard penultimate sigma", kOff, "way to alter a schedule"},
    {Setting, Refused, "sd_noise_schedule", "Noise Schedule", "Default",
     "setting for zero terminal SNR but the model's own"},
    {Setting, Refused, "sgm_noise_multiplier|img2img_extra_noise", "SGM noise multiplier|Extra noise", kOff,
     "way to scale the first noise"},
    {Setting, Refused, "initial_noise_multiplier", "", "1", "way to scale the first noise"},
    {Setting, Refused, "uni_pc_variant|uni_pc_skip_type|uni_pc_order|uni_pc_lower_order_final",
     "UniPC variant|UniPC skip type|UniPC order|UniPC lower order final", "bh1|time_uniform|3|true",
     "settings for UniPC"},
    {Setting, Refused, "token_merging_ratio|token_merging_ratio_img2img|token_merging_ratio_hr", "", kOff,
     "token merging"},
    {Setting, Refused, "inpainting_mask_weight", "Conditional mask weight", "1",
     "weight for the mask of an inpainting model"},
    {Setting, Refused, "img2img_color_correction", "", kOff, "colour correction"},
    {Setting, Refused, "img2img_fix_steps", "", kOff, "other way to count the steps of img2img"},
    {Setting, Refused, "img2img_background_color", "", "#ffffff|#fff|white", "background but white"},
    {Setting, Refused, "upscaler_for_img2img", "", "|None|Lanczos", "upscaler for img2img but Lanczos"},
    {Setting, Refused, "overlay_inpaint", "", "true", "inpainting without the overlay on this API"},
    {Setting, Refused, "return_mask|return_mask_composite", "", kOff, "masks in its replies"},
    {Setting, Refused, "enable_pnginfo", "", "true", "pictures without their settings"},
    {Setting, Refused, "webp_lossless", "", kOff, "lossless WebP"},
    {Setting, Refused,
     "use_old_emphasis_implementation|use_old_karras_scheduler_sigmas|use_old_hires_fix_width_height|"
     "use_downcasted_alpha_bar|refiner_switch_by_sample_steps|forge_try_reproduce",
     "Downcast alphas_cumprod|Refiner switch by sampling steps", kOff, "way to imitate another version or program"},
    {Setting, Harmless,
     "add_model_hash_to_info|add_model_name_to_info|add_user_name_to_info|add_vae_hash_to_info|"
     "add_vae_name_to_info|add_version_to_infotext|api_enable_requests|api_forbid_local_requests|api_useragent|"
     "auto_backcompat|auto_launch_browser|auto_vae_precision|auto_vae_precision_bfloat16|batch_cond_uncond|"
     "cache_fp16_weight|clean_temp_dir_at_start|code_former_weight|"
     "compact_prompt_box|control_net_allow_script_control|control_net_detectedmap_dir|"
     "control_net_detectmap_autosaving|control_net_inpaint_blur_sigma|control_net_model_cache_size|"
     "control_net_models_path|control_net_modules_path|control_net_no_detectmap|control_net_sync_field_args|"
     "control_net_unit_count|controlnet_clip_detector_on_cpu|controlnet_control_type_dropdown|"
     "controlnet_disable_openpose_edit|controlnet_disable_photopea_edit|controlnet_ignore_noninpaint_mask|"
     "controlnet_increment_seed_during_batch|controlnet_input_thumbnail|controlnet_photopea_warning|"
     "controlnet_show_batch_images_in_ui|cross_attention_optimization|dat_enabled_models|DAT_tile|"
     "DAT_tile_overlap|dataset_filename_join_string|dataset_filename_word_regex|ddim_discretize|deepbooru_escape|"
     "deepbooru_filter_tags|deepbooru_sort_alpha|deepbooru_use_spaces|dimensions_and_batch_together|"
     "directories_filename_pattern|directories_max_prompt_words|disable_all_extensions|"
     "disable_mmap_load_safetensors|disable_token_counters|disable_weights_auto_swap|disabled_extensions|"
     "do_not_show_images|dont_fix_second_order_samplers_schedule|dump_stacks_on_signal|enable_batch_seeds|"
     "enable_console_prompts|enable_reloading_ui_scripts|enable_upscale_progressbar|ESRGAN_tile|"
     "ESRGAN_tile_overlap|export_for_4chan|extra_networks_add_text_separator|"
     "extra_networks_card_description_is_html|extra_networks_card_height|extra_networks_card_order|"
     "extra_networks_card_order_field|extra_networks_card_show_desc|extra_networks_card_text_scale|"
     "extra_networks_card_width|extra_networks_dir_button_function|"
     "extra_networks_hidden_models|extra_networks_show_hidden_directories|"
     "extra_networks_tree_view_default_enabled|extra_networks_tree_view_default_width|"
     "extra_networks_tree_view_style|face_restoration_model|face_restoration_unload|flux_GPU_MB|flux_i2i_cfg|"
     "flux_i2i_d_cfg|flux_i2i_height|flux_i2i_width|flux_t2i_cfg|flux_t2i_d_cfg|flux_t2i_height|flux_t2i_hr_cfg|"
     "flux_t2i_hr_d_cfg|flux_t2i_width|font|forge_async_loading|forge_canvas_plain|forge_canvas_toolbar_always|"
     "forge_inference_memory|forge_pin_shared_memory|forge_preset|forge_unet_storage_dtype|fp8_storage|"
     "gallery_height|gradio_theme|gradio_themes_cache|grid_background_color|grid_extended_filename|grid_format|"
     "grid_only_if_multiple|grid_prevent_empty_spots|grid_save|grid_save_to_dirs|grid_text_active_color|"
     "grid_text_inactive_color|grid_zip_filename_pattern|hidden_tabs|hide_ldm_prints|hide_samplers|"
     "hires_button_gallery_insert|hires_fix_show_prompts|hires_fix_show_sampler|"
     "img2img_autosize|img2img_batch_show_results_limit|img2img_batch_use_original_name|img2img_editor_height|"
     "img2img_inpaint_mask_brush_color|img2img_inpaint_mask_high_contrast|img2img_inpaint_mask_scribble_alpha|"
     "img2img_inpaint_sketch_default_brush_color|img2img_settings_accordion|img2img_sketch_default_brush_color|"
     "img_downscale_threshold|img_max_size_mp|include_styles_into_token_counters|infotext_skip_pasting|"
     "infotext_styles|interrogate_clip_dict_limit|interrogate_clip_max_length|interrogate_clip_min_length|"
     "interrogate_clip_num_beams|interrogate_clip_skip_categories|interrogate_deepbooru_score_threshold|"
     "interrogate_keep_models_in_memory|interrogate_return_ranks|interrupt_after_current|"
     "js_live_preview_in_modal_lightbox|js_modal_lightbox|js_modal_lightbox_gamepad|"
     "js_modal_lightbox_gamepad_repeat|js_modal_lightbox_initially_zoomed|keyedit_delimiters|"
     "keyedit_delimiters_whitespace|keyedit_move|keyedit_precision_attention|keyedit_precision_extra|"
     "list_hidden_files|live_preview_allow_lowvram_full|live_preview_content|live_preview_fast_interrupt|"
     "live_preview_refresh_period|live_previews_enable|live_previews_image_format|localization|"
     "lora_add_hashes_to_infotext|lora_bundled_ti_to_infotext|lora_filter_disabled|lora_functional|"
     "lora_hide_unknown_for_versions|lora_in_memory_limit|lora_not_found_gradio_warning|"
     "lora_not_found_warning_console|lora_preferred_name|lora_show_all|memmon_poll_rate|multiple_tqdm|n_rows|"
     "no_dpmpp_sde_batch_determinism|notification_audio|notification_volume|open_dir_button_choice|"
     "outdir_extras_samples|outdir_grids|outdir_img2img_grids|outdir_img2img_samples|outdir_init_images|"
     "outdir_samples|outdir_save|outdir_txt2img_grids|outdir_txt2img_samples|persistent_cond_cache|pin_memory|"
     "postprocessing_disable_in_extras|postprocessing_enable_in_main_ui|postprocessing_existing_caption_action|"
     "postprocessing_operation_order|prevent_screen_sleep_during_generation|print_hypernet_extra|"
     "profiling_activities|profiling_enable|profiling_filename|profiling_profile_memory|profiling_record_shapes|"
     "profiling_with_stack|quick_setting_list|quicksettings_list|realesrgan_enabled_models|"
     "restore_config_state_file|return_grid|s_min_uncond_all|s_tmax|s_tmin|samplers_in_dropdown|"
     "samples_filename_pattern|samples_log_stdout|save_images_add_number|save_images_before_color_correction|"
     "save_images_before_face_restoration|save_images_before_highres_fix|save_images_replace_action|"
     "save_incomplete_images|save_init_img|save_mask|save_mask_composite|save_optimizer_state|save_selected_only|"
     "save_to_dirs|save_training_settings_to_txt|save_txt|save_write_log_csv|sd3_enable_t5|sd_checkpoint_cache|"
     "sd_checkpoint_dropdown_use_short|sd_checkpoint_hash|sd_checkpoints_keep_in_cpu|sd_checkpoints_limit|"
     "sd_i2i_cfg|sd_i2i_height|sd_i2i_width|sd_t2i_cfg|sd_t2i_height|sd_t2i_hr_cfg|sd_t2i_width|sd_vae_as_default|"
     "sd_vae_checkpoint_cache|sd_webui_modal_lightbox_icon_opacity|sd_webui_modal_lightbox_toolbar_opacity|"
     "send_seed|send_size|set_scale_by_when_changing_upscaler|show_gradio_deprecation_warnings|"
     "show_progress_every_n_steps|show_progress_grid|show_progress_in_title|show_progress_type|show_progressbar|"
     "show_warnings|stealth_pnginfo_option|tabs_without_quick_settings_bar|target_side_length|temp_dir|"
     "textual_inversion_add_hashes_to_infotext|textual_inversion_print_at_load|training_enable_tensorboard|"
     "training_image_repeats_per_epoch|training_tensorboard_flush_every|training_tensorboard_save_images|"
     "training_write_csv_every|training_xattention_optimizations|txt2img_settings_accordion|"
     "ui_extra_networks_tab_reorder|ui_reorder_list|ui_tab_order|unload_models_when_training|upcast_attn|"
     "upscaling_max_images_in_cache|use_old_scheduling|use_original_name_batch|use_save_to_dirs_for_ui|"
     "use_upscaler_name_as_suffix|xl_GPU_MB|xl_i2i_cfg|xl_i2i_height|xl_i2i_width|xl_t2i_cfg|xl_t2i_height|"
     "xl_t2i_hr_cfg|xl_t2i_width"},

    {Unit, Obeyed,
     "enabled|model|module|weight|image|input_image|mask|mask_image|resize_mode|processor_res|pixel_perfect|"
     "threshold_a|threshold_b|guidance_start|guidance_end|guidance|hr_option|union_control_type|"
     "inpaint_crop_input_image"},
    {Unit, Refused, "control_mode|guess_mode|guessmode", "", "0|false|Balanced|ControlMode.BALANCED",
     "mode but Balanced"},
    {Unit, Refused, "effective_region_mask|batch_mask_dir|batch_mask_gallery|mask_image_fg|image_fg", "", kOff,
     "masks or scribbles for ControlNets"},
    {Unit, Refused, "advanced_weighting", "", kOff, "weights for each block"},
    {Unit, Refused, "ipadapter_input|use_preview_as_input", "", kOff, "way to take a preprocessed input"},
    {Unit, Refused, "batch_images|batch_image_dir|batch_input_gallery|batch_image_files|loopback|animatediff_batch", "",
     kOff, "batches of control images"},
    {Unit, Harmless,
     "low_vram|lowvram|save_detected_map|is_ui|input_mode|output_dir|pulid_mode|generated_image|batch_modifiers|"
     "batch_keyframe_idx"},

    {Detailer, Obeyed,
     "ad_model|ad_tab_enable|ad_prompt|ad_negative_prompt|ad_confidence|ad_mask_k|ad_mask_k_largest|ad_dilate_erode|"
     "ad_mask_blur|ad_denoising_strength|ad_inpaint_only_masked_padding|ad_use_steps|ad_steps"},
    {Detailer, Refused, "ad_inpaint_only_masked", "ADetailer inpaint only masked", "true",
     "detailer over the whole picture"},
    {Detailer, Refused, "ad_mask_min_ratio|ad_x_offset|ad_y_offset|ad_mask_merge_invert", "", kOff,
     "way to filter, move or merge faces"},
    {Detailer, Refused, "ad_mask_max_ratio", "", "1", "way to filter faces by size"},
    {Detailer, Refused, "ad_mask_filter_method", "", "Area", "way to rank faces but by area"},
    {Detailer, Refused,
     "ad_use_inpaint_width_height|ad_use_cfg_scale|ad_use_checkpoint|ad_use_vae|ad_use_sampler|ad_use_noise_multiplier|"
     "ad_use_clip_skip|ad_restore_face|ad_controlnet_model",
     "", kOff, "separate setting of that kind for faces"},
    {Detailer, Harmless,
     "ad_model_classes|ad_inpaint_width|ad_inpaint_height|ad_cfg_scale|ad_checkpoint|ad_vae|ad_sampler|ad_scheduler|"
     "ad_noise_multiplier|ad_clip_skip|ad_controlnet_module|ad_controlnet_weight|ad_controlnet_guidance_start|"
     "ad_controlnet_guidance_end|is_api",
     "ADetailer version|ADetailer use separate steps"},

    {Extras, Obeyed, "image|resize_mode|upscaling_resize|upscaling_resize_w|upscaling_resize_h|upscaler_1"},
    {Extras, Refused, "gfpgan_visibility|codeformer_visibility", "", kOff, "face restoration"},
    {Extras, Refused, "extras_upscaler_2_visibility", "", kOff, "blending of two upscalers"},
    {Extras, Harmless, "show_extras_results|codeformer_weight|upscaler_2|upscale_first|upscaling_crop"},

    {Infotext, Harmless, "",
     "Version|User|Created Date|Model hash|VAE hash|Lora hashes|TI hashes|Hashes|Civitai resources|"
     "Civitai metadata|Batch size|Batch pos|Variation seed|Sigma tmin|Sigma tmax|NGMS all steps|"
     "Distilled CFG Scale|Hires Distilled CFG Scale|Image CFG scale|FP8 weight|Cache FP16 weight for LoRA|"
     "Diffusion in Low Bits|Old prompt editing timelines|Template|"
     "Negative Template"},
};

using Index = std::map<std::pair<A1111Scope, std::string_view>, const A1111Field*>;

Index make_index() {
  Index index;
  for (const A1111Field& field : kFields) {
    for (const std::string_view name : split(field.names, '|')) index[{field.scope, name}] = &field;
    for (const std::string_view label : split(field.labels, '|')) index[{Infotext, label}] = &field;
  }
  std::erase_if(index, [](const auto& entry) { return entry.first.second.empty(); });
  return index;
}

}  // namespace

bool A1111Field::refuses(std::string_view value) const {
  if (verdict != Refused) return false;
  const std::optional<double> number = as_number(value);
  return std::ranges::none_of(split(neutral_values, '|'), [&](std::string_view neutral) {
    return number ? number == as_number(neutral) : to_lower(trim(value)) == to_lower(neutral);
  });
}

const A1111Field* find_a1111_field(A1111Scope scope, std::string_view name) {
  static const Index index = make_index();
  const auto found = index.find({scope, name});
  return found == index.end() ? nullptr : found->second;
}

}  // namespace tandem
