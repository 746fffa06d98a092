add_library(fashion_mnist STATIC common/fashion_mnist.cpp)
halograd_configure(fashion_mnist)
target_link_libraries(fashion_mnist PRIVATE halograd_trainer)

foreach(name mlp cnn)
  halograd_add_library(${name} STEP "${steps}/${name}.step")
  add_dependencies(${name}.update steps)
  add_executable(train-${name} ${name}/main.cpp)
  halograd_configure(train-${name})
  target_link_libraries(train-${name} PRIVATE ${name} fashion_mnist)
endforeach()

# add_example(<folder> <library>...): the program train-<folder>, from the folder's main.cpp. Its step.cpp gives
# each library's step.
function(add_example folder)
  string(REPLACE "_" "-" program train-${folder})
  add_executable(${folder}.generator ${folder}/step.cpp)
  halograd_configure(${folder}.generator)
  target_link_libraries(${folder}.generator PRIVATE halograd::dsl)
  foreach(library ${ARGN})
    halograd_add_step(${library}.step GENERATOR ${folder}.generator)
    halograd_add_library(${library} STEP "${CMAKE_CURRENT_BINARY_DIR}/${library}.step")
  endforeach()
  add_executable(${program} ${folder}/main.cpp)
  halograd_configure(${program})
  target_link_libraries(${program} PRIVATE ${ARGN})
endfunction()

add_example(gpt gpt)
add_example(actor_critic agent)
add_example(hash_grid hash_grid)

add_example(two_tower two_tower_sum two_tower_mean)
target_sources(train-two-tower PRIVATE two_tower/ratings.cpp)
target_link_libraries(train-two-tower PRIVATE halograd_text_table)

add_example(shortlist reduced_softmax full_softmax)
target_sources(train-shortlist PRIVATE shortlist/alignment.cpp shortlist/corpus.cpp)
target_link_libraries(train-shortlist PRIVATE halograd_text_table)
