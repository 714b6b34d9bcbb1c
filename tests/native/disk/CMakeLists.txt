add_native_test(disk_test SOURCES disk_test.cc LIBRARIES farseal_disk farseal_daemon)
