# Included into the project by run.py. Without optimization, half of the time to compile a file goes
# to reading the standard library, so read that once for each target.
function(precompile_standard_headers)
  set(headers algorithm array atomic chrono cmath complex deque filesystem functional map memory
    mutex numeric optional ranges span sstream string thread unordered_map variant vector)
  list(TRANSFORM headers REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>")
  foreach(target IN ITEMS ferrule_runtime _core ferrule_cpu)
    target_precompile_headers(${target} PRIVATE ${headers})
  endforeach()
endfunction()

cmake_language(DEFER CALL precompile_standard_headers)
