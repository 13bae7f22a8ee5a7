// Expects an exception of a type, with a phrase in its message.
#pragma once

#include <gmock/gmock.h>

/// Expects `statement` to throw `Type` with `text` somewhere in its message.
#define EXPECT_THROWS(Type, statement, text) \
  EXPECT_THAT([&] { statement; }, ::testing::ThrowsMessage<Type>(::testing::HasSubstr(text)))
