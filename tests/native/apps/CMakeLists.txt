add_native_test(service_test SOURCES service_test.cc ${PROJECT_SOURCE_DIR}/apps/service.cc)
